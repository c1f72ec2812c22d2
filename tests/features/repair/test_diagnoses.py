from types import SimpleNamespace

from torch import nn

from sorespot.core.model import Recipe
from sorespot.features.repair.diagnoses import read_backdoors


def test_the_suspects_of_a_later_finding_are_relabelled_only_if_rows_betrayed_it(tmp_path):
    subject = Recipe(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), {"image": {"channels": 1, "size": 8}}).build()
    findings = [{"kind": "backdoor", "target": target, "trigger": None} for target in "012"]
    findings[2]["rows"] = 40
    run = SimpleNamespace(folder=tmp_path, summary={"findings": findings})
    assert [backdoor.may_relabel for backdoor in read_backdoors(run, subject)] == [True, False, True]
