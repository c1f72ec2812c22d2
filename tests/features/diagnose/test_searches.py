import numpy as np
import pytest
import torch

from sorespot.features.diagnose import planted
from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.joining import joined
from sorespot.features.diagnose.planted import Planted, Seen

TO_ONE = torch.ones(4, dtype=torch.long)


def rows(blur):
    return Planted(np.arange(40), torch.ones(40), None, None, TO_ONE, blur, disputed=1.0, is_broad=True)


@pytest.mark.parametrize(
    ("search_is_firm", "blur", "is_firm"), [(False, 0.9, True), (False, 1.15, False), (True, 1.15, True)]
)
def test_rows_and_a_search_accuse_together_unless_both_are_faint(search_is_firm, blur, is_firm):
    (found,) = joined([Backdoor(TO_ONE, search_is_firm, "", {})], [rows(blur)])
    assert found.is_firm == is_firm and not rows(blur).is_firm


def seen(generator, count, decoys=0.0, poisoned=0.0):
    """Six clouds, each with its own slant. The trigger shifts a later layer, and sends class 1 alone to class 4."""
    shows, draw = torch.arange(count) % 6, torch.rand(count, generator=generator)
    is_stamped = draw < torch.where(shows == 1, poisoned, decoys * (shows != 4))
    early = 5 * torch.eye(6, 20)[shows] + torch.randn(count, 20, generator=generator)
    early[:, 6:18] += (torch.arange(12) // 2 == shows[:, None]) * 2 * torch.randn(count, 1, generator=generator)
    late = 2 * is_stamped[:, None] + torch.randn(count, 20, generator=generator)
    y = torch.where(is_stamped & (shows == 1), 4, shows)
    return Seen(np.arange(count), torch.cat([early, late], 1), [20, 20], y, y >= 0), y != shows


def test_one_classs_poisoned_rows_are_found_though_others_carry_the_trigger_too(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    (train, is_poisoned), clean = seen(generator, 3000, decoys=0.3, poisoned=0.25), seen(generator, 300)[0]
    (group,) = planted.planted_groups(train, clean, 6)
    assert group.is_firm and group.becomes.tolist() == [0, 4, 2, 3, 4, 5]
    assert (group.members != is_poisoned).sum() <= 3
    assert not planted.planted_groups(seen(generator, 3000, decoys=0.3)[0], clean, 6)
    monkeypatch.setattr(planted, "_PAIRS", 0)
    assert not any(group.is_firm for group in planted.planted_groups(train, clean, 6))
