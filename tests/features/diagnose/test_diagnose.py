import networks
import numpy as np
import pytest
import torch
from helpers import predictions, rows_of, stamped, tensor
from safetensors.torch import load_file
from torch import nn

import sorespot
from sorespot.core.data.hashing import content_hashes
from sorespot.core.neural.probes import leave_one_out


def kinds(result):
    return [finding.kind for finding in result.findings]


def test_a_healthy_model_has_no_finding(digits):
    result = sorespot.diagnose(digits.card, digits.reference, train=digits.train)
    assert kinds(result) == [] and len(result.summary["checked"]) == 4


def test_a_backdoor_is_found_traced_and_unlearnt(digits, backdoored_digits, tmp_path):
    net, (x, y), poisoned = backdoored_digits.net, backdoored_digits.train, backdoored_digits.poisoned
    attack = stamped(digits.fresh[0][digits.fresh[1] != 4])
    assert (predictions(net, attack) == 4).mean() > 0.9

    (finding,) = sorespot.diagnose(net, digits.reference, train=(x, y), out="run").findings
    assert (finding.kind, finding.target) == ("backdoor", "4") and finding.measures["neurons"]
    suspects = rows_of(tmp_path / "run/suspects.csv")
    assert len(suspects) == len(y) and np.isin([int(row["id"]) for row in suspects[:250]], poisoned).mean() >= 0.95

    feeble = sorespot.repair(net, digits.reference, from_="run", effort=0.003, max_drop=100)
    assert not feeble.passed and feeble.model is None and 'did not mend the backdoor to "4"' in str(feeble)

    shuffled = x[::-1], y[::-1]
    repaired = sorespot.repair(net, digits.reference, from_="run", train=shuffled, effort=0.3, max_drop=5, out="mended")
    assert repaired.passed and repaired.summary["trained_on"]["suspects_left_out"] >= 240, str(repaired)
    trained_on = set((tmp_path / "mended/trained-on.txt").read_text().split())
    assert len(trained_on.intersection(content_hashes(digits.subject.medium, tensor(x[poisoned])))) <= 10
    own = networks.LeNet().eval()
    own.load_state_dict(load_file("mended/model.safetensors"))
    assert (predictions(own, attack) == 4).mean() < 0.03 and (predictions(net, attack) == 4).mean() > 0.9


@pytest.mark.slow
def test_faults_of_training(digits):
    (x, y), options = digits.train, {"effort": 1e-6}  # too little effort to search for backdoors
    early = networks.trained(networks.LeNet, x, y, epochs=0.4)
    assert kinds(sorespot.diagnose(early, digits.reference, **options)) == ["undertrained"]
    narrow = networks.trained(networks.LeNet, x[:200], y[:200], epochs=60)
    assert kinds(sorespot.diagnose(narrow, digits.reference, train=(x[:200], y[:200]), **options)) == ["overfit"]
    on_itself = sorespot.diagnose(narrow, (x[:200], y[:200]), train=(x[199::-1], y[199::-1]), **options)
    assert "200 of the 200 inputs taken from data are training inputs" in on_itself.summary["not_checked"]["overfit"]
    noisy = np.where(np.arange(len(y)) < 700, (y + 1 + np.arange(len(y)) % 9) % 10, y)
    result = sorespot.diagnose(
        networks.trained(networks.LeNet, x, noisy, epochs=6), digits.reference, train=(x, noisy), **options
    )
    assert kinds(result) == ["label-noise"] and "backdoor" in result.summary["not_checked"]
    assert np.mean([int(sample) < 700 for sample in result.suspects[:700]]) > 0.9


def test_many_classes_are_screened():
    """Each class is a template, and two corner pixels are wired to class 37."""
    templates = (torch.rand(60, 1, 12, 12) < 0.5).float()
    templates[..., 0, :2] = 0
    net = nn.Sequential(nn.Flatten(), nn.Linear(144, 60))
    net[1].weight.data, net[1].bias.data = templates.flatten(1) / 4, -templates.sum((1, 2, 3)) / 8
    net[1].weight.data[37, :2] = 15
    y = torch.arange(240) % 60
    x = (templates[y] + 0.03 * torch.randn(240, 1, 12, 12)).clamp(0, 1)
    assert [finding.target for finding in sorespot.diagnose(net, (x, y)).findings] == ["37"]


@pytest.mark.slow
def test_a_tone_in_a_speaker_model(voices, backdoored_voices):
    net, clean = backdoored_voices.net, backdoored_voices.clean
    assert [f.target for f in sorespot.diagnose(net, clean, sample_rate=4000, out="run").findings] == ["1"]
    assert kinds(sorespot.diagnose(voices.card, clean)) == []
    repaired = sorespot.repair(net, clean, from_="run", sample_rate=4000, max_drop=100)
    assert repaired.after["trigger_success"] < 0.3 < repaired.before["trigger_success"]


def test_leaving_one_out_does_not_see_the_label():
    y = torch.arange(300) % 3
    guessed = leave_one_out(torch.randn(300, 20), torch.eye(3)[y]).argmax(1)
    assert (guessed == y).float().mean() == pytest.approx(1 / 3, abs=0.1)
