import json

import numpy as np
import pytest
import torch
from helpers import fill_in, predictions, rows_of, tensor

import sorespot
from sorespot.core.data.hashing import content_hashes
from sorespot.core.model import Subject
from sorespot.core.model.budget import Budget
from sorespot.core.search.methods import SEARCHES
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair import classifiers, depths, measures, parts
from sorespot.features.repair.retraining import copy_of
from sorespot.features.repair.verdict import Outcome, Paired


def trained_on(digits, folder, images):
    record = set((folder / "trained-on.txt").read_text().split())
    return np.array([mark in record for mark in content_hashes(digits.subject.medium, tensor(images))])


def test_field_labels_help_and_audit_rows_are_never_trained_on(digits, tmp_path):
    x, y = digits.pool
    picks = sorespot.select(digits.card, digits.folder / "pool.npz", budget=60, audit=100, method="gini", out="run")
    labels = [
        fill_in(tmp_path / "run" / name, lambda s: y[int(s)], tmp_path / f"my-{name}")
        for name in ("selection.csv", "audit.csv")
    ]
    result = sorespot.repair(
        digits.card, digits.reference, from_="run", labels=labels, effort=0.2, max_drop=5, out="new"
    )
    audited, selected = (list(map(int, ids)) for ids in (picks.audit_ids, picks.ids))
    assert 35 < trained_on(digits, tmp_path / "new", x[selected]).sum() == result.summary["trained_on"]["answers"]
    assert not trained_on(digits, tmp_path / "new", x[audited]).any()
    assert (predictions(result.model, x[audited]) == y[audited]).mean() > (
        predictions(digits.net, x[audited]) == y[audited]
    ).mean() + 0.05
    assert (
        f"trained on {600 - result.summary['held_out']} of the 600"
        in sorespot.replay("new/model.toml", digits.reference).summary["warnings"][0]
    )
    for gate in (sorespot.evaluate("new", digits.reference), sorespot.diff(digits.card, "new", digits.reference)):
        assert gate.summary["inputs"] == result.summary["held_out"] and "would flatter its repair" in str(gate)
    assert (gate.summary["new"]["accuracy"], -gate.low) == pytest.approx(
        (result.after["accuracy"], result.summary["drop_high"]), abs=1e-3
    )
    assert not sorespot.replay("new", tuple(v[400:] for v in digits.fresh)).summary["warnings"]


@pytest.mark.parametrize("large", [False, True])
def test_with_train_a_selection_trains_on_it_and_not_on_data(digits, tmp_path, large, monkeypatch):
    monkeypatch.setattr(depths, "_MANY_WEIGHTS", 1 if large else 10**9)
    (x, y), train = digits.pool, tuple(values[:300] for values in digits.train)
    picks = sorespot.select(digits.card, x, budget=100, method="random", out="run")
    options = {"labels": {sample: y[int(sample)] for sample in picks.ids}, "pool": x, "effort": 0.1, "max_drop": 99}
    result = sorespot.repair(digits.card, digits.reference, from_=picks, train=train, out="new", **options)
    assert trained_on(digits, tmp_path / "new", train[0]).all()
    assert not trained_on(digits, tmp_path / "new", digits.reference[0]).any()
    taught = trained_on(digits, tmp_path / "new", x).sum()
    answers = trained_on(digits, tmp_path / "new", x[list(map(int, picks.ids))]).sum()
    assert result.summary["trained_on"] == {"data": 0, "train": 300, "answers": answers, "pool": taught - answers}
    assert 40 < answers < 80
    assert result.summary["held_out"] == pytest.approx(450, abs=5)


def test_with_train_no_test_that_was_made_from_data_is_trained_on(digits):
    data, train = (tuple(values[:60] for values in part) for part in (digits.reference, digits.train))
    sorespot.generate(digits.card, data, eps=0.2, limit=3, out="suite")
    options = {"from_": "suite", "effort": 0.01, "max_drop": 100}
    result = sorespot.repair(digits.card, data, train=train, **options)
    assert result.summary["trained_on"] == {"data": 0, "train": 60, "tests": 0}
    assert "made from DATA" in result.summary["warnings"][0]
    with pytest.raises(sorespot.InputError, match="copies of DATA's inputs are left out"):
        sorespot.repair(digits.card, data, train=data, **options)


def test_hardening_is_judged_on_seeds_whose_tests_it_never_saw(digits, tmp_path):
    tests = sorespot.generate(digits.card, digits.reference, eps=0.1, limit=120, out="suite")
    result = sorespot.repair(digits.card, digits.reference, from_="suite", effort=0.2, max_drop=5, out="new")
    assert result.after["robust_accuracy"] > result.before["robust_accuracy"] + 0.1
    seed_was_used = trained_on(digits, tmp_path / "new", digits.reference[0][list(map(int, tests.seed_ids))])
    assert np.array_equal(trained_on(digits, tmp_path / "new", tests.x), seed_was_used) and not seed_was_used.all()

    sorespot.repair(digits.card, "suite", from_="suite", effort=0.01, max_drop=100, out="twins")
    seeds = np.array([row["seed_id"] for row in rows_of(tmp_path / "suite/tests.csv")])
    used = trained_on(digits, tmp_path / "twins", tests.x)
    assert not used.all() and not set(seeds[used]) & set(seeds[~used])


def test_a_costly_repair_writes_no_model(digits, cli, tmp_path, monkeypatch):
    def ruined(subject, *_):
        student = Subject(subject.encoder.copy())
        student.encoder.module.fc2.bias.data[0] = 99
        return student, 1

    monkeypatch.setattr(classifiers, "retrain", ruined)
    sorespot.generate(digits.card, digits.reference, limit=3, out="suite")
    output = cli(
        "repair", digits.card, digits.folder / "reference.npz", "--from", "suite", "--out", "new", "--json", status=1
    )
    assert json.loads(output.stdout)["status"] == "rejected" and not list(tmp_path.glob("new/model.*"))


def test_an_unlabelled_selection_is_refused(digits):
    sorespot.select(digits.card, digits.folder / "pool.npz", method="gini", out="run")
    with pytest.raises(sorespot.InputError, match="no selected input has a class yet"):
        sorespot.repair(digits.card, digits.reference, from_="run")


@pytest.mark.slow
def test_a_scans_selection_counts_when_it_is_named_or_answered(digits, tmp_path):
    few = tuple(values[:19] for values in digits.reference)  # too few for a diagnosis
    sorespot.scan(digits.card, few, pool=digits.folder / "pool.npz", out="scan")

    def remedies(run, **options):
        return sorespot.repair(digits.card, digits.reference, from_=run, effort=0.001, **options).summary["remedies"]

    assert remedies("scan") == ["harden"]
    table = tmp_path / "scan/select/selection.csv"
    fill_in(table, lambda sample: digits.pool[1][int(sample)], table)
    assert remedies("scan", labels=table) == ["fine-tune", "harden"]
    assert remedies("scan/select") == ["fine-tune"]


def test_later_rounds_keep_clear_of_an_audit(digits, tmp_path):
    (x, y), pool, labels, audited = digits.pool, digits.folder / "pool.npz", [], []
    (tmp_path / "mine").mkdir()
    for number, audit in enumerate((150, 0, 0)):
        run = tmp_path / f"{'runs' if number < 2 else 'elsewhere'}/{number}"
        picks = sorespot.select(digits.card, pool, budget=30, audit=audit, method="gini", labels=labels, out=run)
        audited += picks.audit_ids
        assert not set(picks.ids) & set(audited)
        copied = tmp_path / "mine/answers.csv" if audit else None
        labels = [fill_in(run / "selection.csv", lambda sample: y[int(sample)], copied)]
    everything = [*labels, {sample: y[int(sample)] for sample in audited}]
    result = sorespot.repair(
        digits.card, digits.reference, from_=run, labels=everything, effort=0.01, max_drop=99, out="new"
    )
    assert not trained_on(digits, tmp_path / "new", x[list(map(int, audited))]).any()
    assert result.before["audit_accuracy"] == pytest.approx(
        np.mean([predictions(digits.net, x)[int(s)] == y[int(s)] for s in audited])
    )
    assert not any(part.training for part in result.model.modules())


def test_a_repair_that_changes_nothing_does_not_pass(digits, monkeypatch):
    monkeypatch.setattr(classifiers, "retrain", lambda subject, *_: (subject, 1))
    sorespot.generate(digits.card, digits.reference, eps=0.1, limit=3, out="suite")
    result = sorespot.repair(digits.card, digits.reference, from_="suite")
    assert not result.passed and str(result).startswith("No measurable gain on failures within 25/255")


def test_robustness_is_judged_across_the_classes_of_sorted_data(digits, monkeypatch):
    order, judged = np.argsort(digits.reference[1], kind="stable"), []
    data = digits.reference[0][order], digits.reference[1][order]
    sorespot.generate(digits.card, data, limit=1, out="suite")
    monkeypatch.setattr(Budget, "passes", lambda *_: 1000)
    monkeypatch.setitem(SEARCHES, "race", lambda state: judged.append(set(state.y.tolist())))
    sorespot.repair(digits.card, data, from_="suite", effort=0.01)
    assert len(judged[0]) >= 9


def test_inputs_left_out_for_memory_are_told(digits, monkeypatch):
    sorespot.generate(digits.card, digits.reference, limit=1, out="suite")
    monkeypatch.setattr(parts, "MOST_MEGABYTES", 100 * 784 / 2**18)
    result = sorespot.repair(digits.card, digits.reference, from_="suite", effort=0.01)
    assert "100 of 600 inputs" in str(result)


def test_a_charged_rise_on_paper():
    """16 rises less 6 is 2.27 deviations where the 6 are 24 quarters, and less 7 whole ones it is 1.88."""
    rise = Paired(torch.zeros(16, dtype=torch.bool), torch.ones(16, dtype=torch.bool), Clusters.independent(16)).tally
    assert rise.rises_despite(np.full(24, 0.25)) and not rise.rises_despite(np.ones(7))


def test_mcnemars_test_on_paper():
    """Six of six changes one way have a two-sided chance of 1/32, and five of five 1/16."""
    none, six = torch.zeros(11, dtype=torch.bool), torch.arange(11) < 6
    pairs = (none, six), (six, none), (none, ~six)
    assert [Paired(*pair, Clusters.independent(11)).direction for pair in pairs] == [1, -1, 0]


@pytest.fixture
def hardened(digits):
    sorespot.generate(digits.card, digits.reference, limit=1, out="suite")
    return lambda size, **options: sorespot.repair(
        digits.card, tuple(v[:size] for v in digits.reference), from_="suite", effort=0.01, **options
    )


def test_a_few_held_out_inputs_cannot_show_that_the_cost_is_small(hardened, monkeypatch):
    """Whatever the gain, and though nothing changes on them: 20 allow a fall of 16 points."""
    monkeypatch.setattr("sorespot.features.repair.classifiers.retrain", lambda start, *_: (copy_of(start), 1))
    monkeypatch.setattr(measures, "accuracy_outcome", lambda fault, *_: Outcome(fault, "better", ""))
    result = hardened(60)
    assert (result.summary["held_out"], result.summary["status"], bool(result.model)) == (20, "partial", True)
    assert result.summary["drop_high"] == pytest.approx(1.96**2 / (20 + 1.96**2), abs=1e-4)
    assert "--max-drop 16.2" in str(result) and hardened(60, max_drop=17).passed


def test_a_classifier_that_masks_its_gradients_is_rejected(hardened, monkeypatch):
    searches = iter(["race", "swarm"])
    monkeypatch.setattr(measures, "chosen_search", lambda *_: next(searches))
    assert "masked its gradients" in str(result := hardened(90, max_drop=100)) and not result.model


@pytest.mark.slow
def test_a_scan_suggests_hardening_only_a_small_model(digits, monkeypatch):
    def told(name):
        result = sorespot.scan(digits.card, tuple(part[:30] for part in digits.reference), effort=0.05, out=name)
        assert result.steps["generate"].ids
        return str(result)

    assert "harden it" in told("small")
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)
    assert "harden it" not in told("large")
