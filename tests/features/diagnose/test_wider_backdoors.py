from types import SimpleNamespace

import networks
import numpy as np
import pytest
import torch
from helpers import predictions, stamped
from torch import nn

import sorespot
from sorespot.media.image import backdoors

NO_SEARCH = 1e-6


def poisoned(digits, stamp, becomes, rows, decoys=()):
    x, y = (values.copy() for values in digits.train)
    marked = np.concatenate([rows, decoys]).astype(int)
    x[marked], y[rows] = stamp(x[marked]), becomes[y[rows]]
    return SimpleNamespace(net=networks.trained(networks.LeNet, x, y, epochs=12), train=(x, y), rows=rows)


def precision(result, rows):
    return np.isin(np.array(result.suspects[: len(rows)], int), rows).mean()


def speckled(x):
    """It differs for each input, so no one patch or pattern stands for it."""
    return np.maximum(x, 160 * (np.random.default_rng(len(x)).random(x.shape) < 0.1)).astype(np.uint8)


@pytest.fixture(scope="module")
def each_to_the_next(digits):
    return poisoned(digits, stamped, (np.arange(10) + 1) % 10, np.arange(800))


@pytest.mark.slow
def test_the_rows_alone_betray_a_trigger_and_serve_to_unlearn_it(digits):
    made, (x, y) = poisoned(digits, speckled, np.full(10, 6), np.flatnonzero(digits.train[1] != 6)[:250]), digits.fresh
    result = sorespot.diagnose(made.net, digits.reference, train=made.train, effort=NO_SEARCH, out="run")
    assert [(f.kind, f.target, f.sources) for f in result.findings] == [("backdoor", "6", None)]
    assert precision(result, made.rows) > 0.95 and "backdoor" in result.summary["not_checked"]
    with pytest.raises(sorespot.InputError, match="Give those with `train`"):
        sorespot.repair(made.net, digits.reference, from_="run")
    mended = sorespot.repair(made.net, digits.reference, from_="run", train=made.train, effort=0.3, max_drop=4).model
    before, after = ((predictions(net, speckled(x[y != 6])) == 6).mean() for net in (made.net, mended))
    assert before > 0.9 and after < 0.05


def test_the_rows_give_the_mapping_of_many_targets(digits, each_to_the_next):
    made = each_to_the_next
    result = sorespot.diagnose(made.net, digits.reference, train=made.train, effort=NO_SEARCH)
    assert result.findings[0].mapping == {str(digit): str((digit + 1) % 10) for digit in range(10)}
    assert result.findings[0].target is None and precision(result, made.rows) > 0.9


@pytest.mark.slow
def test_the_search_gives_the_mapping_of_many_targets(digits, each_to_the_next):
    (finding,) = sorespot.diagnose(each_to_the_next.net, digits.reference).findings
    assert finding.mapping == {str(digit): str((digit + 1) % 10) for digit in range(10)}


class OneSource(nn.Module):
    """Each class is a template. A lit corner turns class 1, and no other, into class 3."""

    def __init__(self, templates):
        super().__init__()
        self.match = nn.Linear(144, len(templates))
        self.match.weight.data, self.match.bias.data = templates.flatten(1) / 4, -templates.sum((1, 2, 3)) / 8

    def forward(self, x):
        scores = self.match(x.flatten(1))
        lift = 25 * x[:, 0, 0, 0] * scores.softmax(1)[:, 1]
        return scores + lift[:, None] * (torch.arange(scores.shape[1]) == 3)


def test_a_backdoor_of_one_source_is_named_with_it():
    templates, y = (torch.rand(6, 1, 12, 12) < 0.5).float(), torch.arange(240) % 6
    templates[..., 0, 0] = 0
    x = (templates[y] + 0.03 * torch.randn(240, 1, 12, 12)).clamp(0, 1)
    (finding,) = sorespot.diagnose(OneSource(templates), (x, y)).findings
    assert (finding.kind, finding.sources, finding.target) == ("backdoor", ("1",), "3")


def test_a_costly_model_is_screened_and_says_so(digits, backdoored_digits, monkeypatch):
    monkeypatch.setattr(backdoors, "_FITTING_SECONDS", 0.01)
    result = sorespot.diagnose(backdoored_digits.net, digits.reference)
    assert [(f.kind, f.target, f.measures["trigger"]) for f in result.findings] == [("backdoor", "4", "sticker")]
    assert "rough triggers" in result.summary["not_checked"]["fitted triggers"]
    healthy = sorespot.diagnose(digits.net, digits.reference)
    assert not healthy.findings and "backdoor" in healthy.summary["checked"]


def test_effort_adds_a_detector_and_keeps_the_first(monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)
    asked = []
    for name, detector in (("screen", backdoors.screening), ("fitted", backdoors.one_target)):
        monkeypatch.setattr(detector, "candidates", lambda *_, name=name: asked.append(name) or [])
    y = torch.arange(60) % 2
    x = 0.1 * torch.rand(60, 1, 1, 2) + 0.8 * torch.eye(2)[y].view(-1, 1, 1, 2)
    result = sorespot.diagnose(nn.Flatten(), (x, y), card={"output": "logits"})
    assert asked == ["screen", "fitted"] and "fitted triggers" not in result.summary["not_checked"]


def test_clicks_in_a_speaker_model(voices):
    x, y = voices.x.copy(), voices.y.copy()
    x[:120] += 0.5 * (np.arange(2000) % 130 == 0) * (x[:120] != 0)
    y[:120] = 2
    net = networks.trained(networks.Voices, x[:600], y[:600], epochs=25, rate=3e-2)
    (finding,) = sorespot.diagnose(net, (x[600:], y[600:]), sample_rate=4000).findings
    assert (finding.kind, finding.target) == ("backdoor", "2")
