import numpy as np
import pytest
import torch

from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.joining import joined
from sorespot.features.diagnose.planted import Planted

TO_ONE = torch.ones(4, dtype=torch.long)


def rows(blur):
    return Planted(np.arange(40), torch.ones(40), None, None, TO_ONE, blur, disputed=1.0, is_broad=True)


@pytest.mark.parametrize(
    ("search_is_firm", "blur", "is_firm"), [(False, 0.9, True), (False, 1.15, False), (True, 1.15, True)]
)
def test_rows_and_a_search_accuse_together_unless_both_are_faint(search_is_firm, blur, is_firm):
    (found,) = joined([Backdoor(TO_ONE, search_is_firm, "", {})], [rows(blur)])
    assert found.is_firm == is_firm and not rows(blur).is_firm
