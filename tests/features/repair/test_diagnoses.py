from types import SimpleNamespace

import pytest
import torch
from torch import nn

from sorespot.core.model import Recipe
from sorespot.core.search.trigger_forms import PATCH, PATTERN, WARP
from sorespot.core.search.triggers import Recovered, Triggers
from sorespot.features.repair.diagnoses import read_backdoors


def test_the_suspects_of_a_later_finding_are_relabelled_only_if_rows_betrayed_it(tmp_path):
    subject = Recipe(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), {"image": {"channels": 1, "size": 8}}).build()
    findings = [{"kind": "backdoor", "target": target, "trigger": None} for target in "012"]
    findings[2]["rows"] = 40
    run = SimpleNamespace(folder=tmp_path, summary={"findings": findings})
    assert [backdoor.may_relabel for backdoor in read_backdoors(run, subject)] == [True, False, True]


@pytest.mark.parametrize(("warp_size", "forms"), [(1.5, [PATCH, PATTERN]), (0.5, [PATCH, PATTERN, WARP])])
def test_a_warp_that_only_echoes_a_patch_is_not_unlearnt(warp_size, forms, digits, tmp_path, monkeypatch):
    medium, becomes = digits.subject.medium, torch.full((1, 10), 4)
    sizes = {PATCH: (8, 64), PATTERN: (2, 6), WARP: (warp_size, 3)}
    recovered = [Recovered(Triggers.blank(form, medium, becomes, size), usual) for form, (size, usual) in sizes.items()]
    monkeypatch.setattr("sorespot.features.repair.diagnoses.read_triggers", lambda *_: recovered)
    run = SimpleNamespace(folder=tmp_path, summary={"findings": [{"kind": "backdoor", "target": "4"}]})
    (backdoor,) = read_backdoors(run, digits.subject)
    assert [one.trigger.form for one in backdoor.recovered] == forms


def test_a_patch_is_moved_whole_and_to_every_part_of_the_picture():
    values = torch.zeros(2000, 2, 8, 8)
    values[:, :, 0, 0] = torch.tensor([1, 0.5])
    moved = PATCH.elsewhere(values, torch.Generator().manual_seed(0))
    assert (
        moved[:, 0].sum(0).all() and torch.equal(moved[:, 1], moved[:, 0] / 2) and (moved[:, 0].sum((1, 2)) == 1).all()
    )
