import pytest
import torch

from sorespot.features.repair.verdict import Paired, backdoor_outcome


def falling_to(percent):
    return None if percent is None else Paired(torch.ones(100, dtype=torch.bool), torch.arange(100) < percent)


@pytest.mark.parametrize(
    ("obeyed", "recovered", "refitted", "result"),
    [
        (0, 2, 30, "better"),
        (None, 2, 30, "better"),
        (0, 32, 32, "weakened"),
        (0, 2, 80, "weakened"),
        (None, 32, 32, "failed"),
        (40, 2, 30, "failed"),
        (0, 100, 100, "failed"),
    ],
)
def test_only_the_real_trigger_can_excuse_a_made_one_that_still_works(obeyed, recovered, refitted, result):
    never = Paired(*torch.zeros(2, 100, dtype=torch.bool))
    assert backdoor_outcome("it", *map(falling_to, (obeyed, recovered, refitted)), never).result == result
