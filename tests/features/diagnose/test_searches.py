from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sorespot.core.search.trigger_forms import PATTERN
from sorespot.core.search.trigger_search import Candidate
from sorespot.core.search.triggers import Recovered, Triggers
from sorespot.features.diagnose import planted
from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.judging import Outcome, judged
from sorespot.features.diagnose.planted import Planted, Seen

WORKS = Outcome(inputs=40, success=1, control=0.1)


def verdict(doubt, blur, outcome=WORKS, classes=10):
    """On a candidate with that doubt and outcome, and a group of rows with that blur. Either may be None."""
    becomes = torch.ones(classes, dtype=torch.long)
    trigger = Triggers(PATTERN, becomes[None], torch.ones(1), torch.zeros(1, 1, 2, 2))
    candidate = doubt and Candidate([Recovered(trigger, 2)], doubt, "")
    group = blur and Planted(np.arange(40), torch.ones(40), None, None, becomes, blur, disputed=1.0, is_broad=True)
    found = judged(candidate, group, SimpleNamespace(outcome=lambda *_: outcome))
    if not isinstance(found, Backdoor):
        return None
    return "backdoor" if found.is_firm else "suspicious"


@pytest.mark.parametrize(
    ("doubt", "blur", "expected"),
    [
        (0.9, None, "backdoor"),
        (None, 0.5, "backdoor"),
        (1.1, None, None),
        (None, 0.9, None),
        (1.1, 0.9, "backdoor"),
        (1.1, 1.15, "suspicious"),
        (0.9, 1.15, "backdoor"),
    ],
)
def test_borderline_evidence_accuses_only_beside_the_other_kind(doubt, blur, expected):
    assert verdict(doubt, blur) == expected


@pytest.mark.parametrize("flaw", [{"inputs": 6}, {"success": 0.4}, {"control": 1.2}], ids=str)
def test_no_detectors_word_stands_against_the_trial(flaw):
    assert verdict(0.1, None, replace(WORKS, **flaw)) is None


def test_a_fitted_trigger_between_two_classes_needs_the_rows():
    assert verdict(0.3, None, classes=2) is None and verdict(0.3, 0.9, classes=2) == "backdoor"


def test_between_two_classes_a_trigger_must_move_nearly_all():
    most = replace(WORKS, success=0.85)
    assert verdict(0.3, 0.9, most, classes=2) is None and verdict(0.3, 0.9, most) == "backdoor"


def seen(generator, count, decoys=0.0, poisoned=0.0):
    """Six clouds, each with its own slant. The trigger shifts a later layer, and sends class 1 alone to class 4."""
    shows, draw = torch.arange(count) % 6, torch.rand(count, generator=generator)
    is_stamped = draw < torch.where(shows == 1, poisoned, decoys * (shows != 4))
    early = 5 * torch.eye(6, 20)[shows] + torch.randn(count, 20, generator=generator)
    early[:, 6:18] += (torch.arange(12) // 2 == shows[:, None]) * 2 * torch.randn(count, 1, generator=generator)
    late = 2 * is_stamped[:, None] + torch.randn(count, 20, generator=generator)
    y = torch.where(is_stamped & (shows == 1), 4, shows)
    return Seen(np.arange(count), torch.cat([early, late], 1), [20, 20], y, y >= 0, np.arange(count)), y != shows


def test_one_classs_poisoned_rows_are_found_though_others_carry_the_trigger_too(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    (train, is_poisoned), clean = seen(generator, 3000, decoys=0.3, poisoned=0.25), seen(generator, 300)[0]
    (group,) = planted.planted_groups(train, clean, 6)
    assert group.is_firm and group.becomes.tolist() == [0, 4, 2, 3, 4, 5]
    assert (group.members != is_poisoned).sum() <= 3
    assert not planted.planted_groups(seen(generator, 3000, decoys=0.3)[0], clean, 6)
    monkeypatch.setattr(planted, "_PAIRS", 0)
    assert not any(group.is_firm for group in planted.planted_groups(train, clean, 6))


def test_the_shots_of_a_few_mislabelled_scenes_are_no_planted_group():
    generator = torch.Generator().manual_seed(0)
    train, is_poisoned = seen(generator, 3000, poisoned=0.25)
    clean = seen(generator, 300)[0]
    assert planted.planted_groups(train, clean, 6)[0].is_firm
    scenes = np.where(is_poisoned, 3000 + train.rows % 5, train.rows)
    assert not planted.planted_groups(replace(train, clusters=scenes), clean, 6)
