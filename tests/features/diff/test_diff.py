import copy
import json
from itertools import permutations
from pathlib import Path
from xml.etree import ElementTree

import networks
import numpy as np
import pytest
import torch
from helpers import fill_in, predictions, rows_of, subject_for, tensor
from safetensors.torch import save_file
from scipy import stats

import sorespot
from sorespot.features.diff import blame

LAYERS = ("conv1", "conv2", "fc1", "fc2")


def rounded(net, **bits):
    net = copy.deepcopy(net)
    for name in LAYERS:
        weight = getattr(net, name).weight.data
        step = weight.abs().max() / (2 ** (bits.get(name, 8) - 1) - 1)
        weight.div_(step).round_().mul_(step)
    return net


@pytest.fixture(scope="module")
def coarse(digits):
    net = rounded(digits.net, conv2=2, fc1=4)
    save_file(net.state_dict(), digits.folder / "coarse.safetensors")
    return net


def test_a_worse_model_fails_the_gate(digits, coarse, cli):
    x, y = digits.pool
    arguments = digits.card, digits.folder / "coarse.safetensors", digits.folder / "pool.npz"
    summary = json.loads(cli("diff", *arguments, "--out", "run", "--junit", "j.xml", "--json", status=1).stdout)
    old, new = predictions(digits.net, x), predictions(coarse, x)
    fixed, regressed = int(((old != y) & (new == y)).sum()), int(((old == y) & (new != y)).sum())
    assert (summary["verdict"], summary["fixed"], summary["regressed"]) == ("worse", fixed, regressed)
    assert summary["change"] == pytest.approx((new == y).mean() - (old == y).mean())
    assert summary["p_value"] == pytest.approx(stats.binomtest(fixed, fixed + regressed).pvalue)
    assert summary["new"]["file_bytes"] == arguments[1].stat().st_size
    assert summary["by_class"]["3"]["regressed"] == ((y == 3) & (old == 3) & (new != 3)).sum()
    table = [[int(row[key]) for key in ("id", "label", "old", "new")] for row in rows_of(Path("run/changes.csv"))]
    assert table == [[row, y[row], old[row], new[row]] for row in np.flatnonzero(old != new)]
    assert rows_of(Path("run/layers.csv"))[0]["layer"] == "conv2" and not Path("run/selection.csv").exists()
    assert ElementTree.parse("j.xml").getroot().get("failures") == "1"


def test_eight_bits_are_equivalent_without_a_label(digits):
    result = sorespot.diff(digits.subject, rounded(digits.net), digits.train[0][:2000])
    assert result.verdict == "equivalent" and result.passed


def test_rounds_of_labels_end_at_the_exact_answer(digits, coarse):
    x, y = (values[:200] for values in digits.pool)
    exact = sorespot.diff(digits.subject, coarse, (x, y))
    first = sorespot.diff(digits.subject, coarse, x, budget=20, seed=5, out="first")
    assert len(first.to_label) == 20 and Path("first/label/selection-001.html").exists()
    assert set(map(int, first.to_label)) < set(np.flatnonzero(predictions(digits.net, x) != predictions(coarse, x)))
    fill_in(Path("first/selection.csv"), lambda sample: y[int(sample)])
    second = sorespot.diff(digits.subject, coarse, x, from_=first, out="second")
    assert second.low < exact.low and exact.high < second.high and second.high - second.low < first.high - first.low
    assert "labels" in second.summary["not_checked"] and not set(first.to_label) & set(second.to_label)
    saved = fill_in(Path("second/selection.csv"), lambda sample: y[int(sample)], Path("saved.csv"))
    last = sorespot.diff(digits.subject, coarse, x, from_="second", labels=saved)
    assert (last.change, last.low, last.high, last.regressed) == (exact.change, exact.low, exact.high, exact.regressed)
    assert not last.to_label and last.summary["old"]["accuracy"] is None


def test_another_class_order_and_preprocessing_change_nothing(digits):
    order, twin = [3, 1, 4, 0, 5, 9, 2, 6, 8, 7], copy.deepcopy(digits.net)
    twin.fc2.load_state_dict({name: value[order] for name, value in twin.fc2.state_dict().items()})
    twin.conv1.weight.data /= 2
    new = subject_for(twin, classes=list(map(str, order)), image={"channels": 1, "size": 28, "std": 0.5})
    result = sorespot.diff(digits.subject, new, zip(*digits.pool))
    assert (result.summary["disagreements"], result.verdict) == (0, "equivalent") and "std" in repr(result)
    twin.load_state_dict({"fc1.weight": rounded(twin, fc1=2).fc1.weight}, strict=False)
    new = subject_for(twin, classes=list(map(str, order)), image={"channels": 1, "size": 28, "std": 0.5})
    assert sorespot.diff(digits.subject, new, digits.pool).layers["fc2"] == 0


def test_other_classes_are_refused(digits):
    with pytest.raises(sorespot.InputError, match="only OLD has 9"):
        sorespot.diff(digits.subject, networks.LeNet(9), digits.pool)
    with pytest.raises(sorespot.InputError, match="have no names"):
        sorespot.diff(digits.subject, subject_for(digits.net, classes=list("abcdefghij")), digits.pool)


def test_inputs_that_the_new_model_cannot_answer_count_against_it(digits):
    def spoiled(x):
        return torch.where((x[..., :1, :2] == torch.tensor([1, 0])).all(-1, keepdim=True), torch.nan, x)

    x, y = (values[:100].copy() for values in digits.reference)
    x[:30, 0, 0] = 255
    result = sorespot.diff(digits.subject, networks.Around(digits.net, before=spoiled), (x, y), out="run")
    assert result.verdict == "worse" and len(result.regressed) == (predictions(digits.net, x) == y)[:30].sum()
    assert {"answers of the new model", "layers"} <= result.summary["not_checked"].keys()


def test_layer_shares_are_shapley_values(digits, coarse, monkeypatch):
    x, y = (values[:150] for values in digits.pool)
    kept = copy.deepcopy(digits.net.state_dict())
    result = sorespot.diff(digits.subject, coarse, (x, y))
    rows = list(map(int, result.regressed))

    def margin(layers):
        mix = copy.deepcopy(digits.net)
        for name in layers:
            setattr(mix, name, getattr(coarse, name))
        logits, own = mix(tensor(x[rows])).detach(), torch.eye(10)[y[rows]] > 0
        return (logits[own] - logits.masked_fill(own, -torch.inf).amax(1)).mean().item()

    values = dict.fromkeys(LAYERS, 0.0)
    for order in permutations(LAYERS):
        for place, name in enumerate(order):
            values[name] += (margin(order[:place]) - margin(order[: place + 1])) / 24 / (margin(()) - margin(LAYERS))
    assert result.layers == pytest.approx(values, abs=1e-4)
    monkeypatch.setattr(blame, "_MOST_EXACT", 0)
    assert sorespot.diff(digits.subject, coarse, (x, y)).layers == pytest.approx(values, abs=0.03)
    assert all(torch.equal(value, digits.net.state_dict()[name]) for name, value in kept.items())


def test_a_slice_that_broke_is_named(digits):
    x, y = (values.copy() for values in digits.reference)
    x[:80, 0, :2] = 255, 0
    new = networks.Around(digits.net, before=lambda x: torch.where(x[..., :1, :1] == 1, x.flip(2), x))
    sorespot.diff(digits.subject, new, {"x": x, "y": y, "shop": ["north"] * 80 + ["south"] * 520}, out="run")
    assert "north" in rows_of(Path("run/slices.csv"))[0]["name"]
