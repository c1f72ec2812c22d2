"""What must not pass, and what must not be accused: for every task, every kind of model and every gate."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from task_cases import case_of
from verdicts.worlds import KINDS, RIGHT, ROWS, SIDE, WORLDS, World, numbered

import sorespot
from benchmarks.support.look_alikes import parts
from sorespot.core.task import any_task_named
from sorespot.tasks import TASKS

EVERY_ROW = np.arange(ROWS)
PICTURES = numbered(np.random.default_rng(0).integers(0, 256, (ROWS, SIDE, SIDE), np.uint8))
TYPES = np.random.default_rng(0).integers(60, 200, (5, 7, 7), np.uint8).repeat(4, 1).repeat(4, 2)
A_FIFTH = EVERY_ROW % 5 == 0
POINTER = "version https://git-lfs.github.com/spec/v1\n"
TOLERANCE = 8


@dataclass
class Case:
    world: World
    kind: str
    folder: Path

    def new_folder(self):
        return self.folder / str(len(list(self.folder.iterdir())))

    def model(self, script=RIGHT):
        return self.world.model(self.new_folder(), self.kind, script)

    def data(self, pictures=PICTURES, **options):
        return self.world.data(self.new_folder(), pictures, **options)

    @cached_property
    def good(self):
        return self.model()

    @cached_property
    def sound_data(self):
        return self.data()

    @cached_property
    def baseline(self):
        return sorespot.replay(self.good, self.sound_data, out=self.new_folder())

    def can(self, command):
        return command not in any_task_named(self.world.task).cannot and (
            command != "check" or self.kind != "predictions"
        )

    def gates(self, model, data):
        """`model` is the one that is judged, against a good one or its baseline."""
        return {
            "evaluate": lambda: sorespot.evaluate(model, data, require=self.world.rule),
            "diff": lambda: sorespot.diff(self.good, model, data, tolerance=TOLERANCE),
            "replay": lambda: sorespot.replay(model, data, max_failures="2%"),
            "replay since a baseline": lambda: sorespot.replay(model, data, baseline=self.baseline, max_failures=0),
        }

    def passing(self, model, data=None):
        return [name for name, gate in self.gates(model, data or self.sound_data).items() if passes(gate)]


def passes(gate):
    """A refusal does not."""
    try:
        return gate().passed
    except sorespot.InputError:
        return False


def cases():
    for world in WORLDS:
        has_files = "predictions in place of a model" not in any_task_named(world.task).cannot
        for kind in (kind for kind in KINDS if has_files or kind != "predictions"):
            yield pytest.param((world, kind), id=f"{type(world).__name__}-{kind}")


@pytest.fixture(scope="module", params=list(cases()))
def case(request, tmp_path_factory):
    return Case(*request.param, tmp_path_factory.mktemp("verdicts"))


@pytest.fixture(autouse=True)
def without_what_no_verdict_reads(monkeypatch):
    monkeypatch.setattr("sorespot.features.diff.row_comparison.costs_of", lambda *_: [])
    monkeypatch.setattr("sorespot.features.diff.row_comparison.by_slice", lambda *_: {})
    monkeypatch.setattr("sorespot.features.evaluate.row_errors.find_slices", lambda *_: [])


def test_every_registered_task_has_a_world():
    assert {world.task for world in WORLDS} == set(TASKS)


def test_a_good_model_passes_every_gate(case):
    """So each refusal below is for its own fault, and not for one of the world's."""
    for name, gate in case.gates(case.model(), case.sound_data).items():
        assert gate().passed, name
    assert not case.can("check") or sorespot.check(case.good, case.sound_data).passed


def test_wrong_answers(case):
    assert case.passing(case.model(RIGHT.wrong_on(A_FIFTH))) == []


def test_unreadable_inputs_hide_no_errors(case):
    data, is_unreadable = case.data(), EVERY_ROW >= ROWS // 2
    for row in EVERY_ROW[is_unreadable]:
        data.with_name(f"{row:03}.png").write_text(POINTER)
    assert case.passing(case.model(RIGHT.wrong_on(is_unreadable & (EVERY_ROW % 2 == 0))), data) == []
    assert not case.can("drift") or not passes(lambda: sorespot.drift(case.good, data, reference=case.sound_data))


def test_rows_that_the_model_lacks(case):
    assert case.passing(case.model(replace(RIGHT, lacks=A_FIFTH))) == []


def test_rows_that_old_lacks_never_count_for_new(case):
    old = case.model(replace(RIGHT, lacks=EVERY_ROW >= 130))
    worse = case.model(RIGHT.wrong_on(A_FIFTH))
    assert not passes(lambda: sorespot.diff(old, worse, case.sound_data, tolerance=TOLERANCE))
    same = sorespot.diff(old, case.good, case.sound_data, tolerance=TOLERANCE)
    assert same.verdict not in ("better", "worse") and same.change == pytest.approx(0, abs=0.01)


def test_rows_that_both_lack_hide_no_errors(case):
    short = replace(RIGHT, lacks=EVERY_ROW >= ROWS // 2)
    model = case.model(short)
    assert not passes(lambda: sorespot.diff(model, case.model(short), case.sound_data, tolerance=TOLERANCE))
    baseline = sorespot.replay(model, case.sound_data, out="baseline")
    worse = case.model(RIGHT.wrong_on(short.lacks & A_FIFTH))
    assert not passes(lambda: sorespot.replay(worse, case.sound_data, baseline=baseline, max_failures=0))


def test_models_without_a_threshold_are_compared_at_one(case):
    first, second = (case.model(replace(RIGHT, scale=0.99)) for _ in range(2))
    assert sorespot.diff(first, second, case.sound_data, tolerance=TOLERANCE).verdict == "equivalent"


def test_data_that_does_not_fit_is_refused_with_a_cause(case):
    data = case.data(labelled_as=np.random.default_rng(1).permutation(ROWS))
    for command in (sorespot.evaluate, sorespot.replay):
        with pytest.raises(sorespot.InputError, match="another split"):
            command(case.good, data)
    with pytest.raises(sorespot.InputError, match="another split"):
        sorespot.diff(case.good, case.model(), data, tolerance=TOLERANCE)
    assert "another split" in str(sorespot.evaluate(case.good, data, allow_chance=True))
    assert not case.can("check") or not sorespot.check(case.good, data).passed


def test_scaled_scores(case):
    faint = case.model(replace(RIGHT, scale=0.1))
    assert case.passing(faint) == ([] if case.world.has_threshold else list(case.gates(faint, None)))


def test_shifted_classes(case):
    shifted = case.model(replace(RIGHT, shift=1))
    assert case.passing(shifted) == []
    assert not passes(lambda: sorespot.diff(shifted, shifted, case.sound_data, tolerance=TOLERANCE))
    assert not case.can("check") or not sorespot.check(shifted, case.sound_data).passed


def test_an_absent_class_is_untested(case):
    data, name = case.data(rows=case.world.without_a_class()), case.world.absent_class
    assert not passes(lambda: sorespot.evaluate(case.good, data, require=f"recall[{name}]>=0.5"))
    assert not passes(lambda: sorespot.diff(case.good, case.good, data, measure=f"recall[{name}]", tolerance=TOLERANCE))
    with suppress(sorespot.InputError):  # without both kinds of trial, nothing is left to compare
        compared = sorespot.diff(case.good, case.good, data, tolerance=TOLERANCE)
        assert compared.verdict != "worse" and name in compared.summary["not_checked"]["classes"]


def test_repeated_shots_are_no_evidence(case):
    originals = EVERY_ROW % 8
    data = case.data(PICTURES[originals], labelled_as=originals)
    model = case.model(replace(RIGHT, said=originals))
    assert not passes(lambda: sorespot.evaluate(model, data, require=case.world.rule))
    assert not passes(lambda: sorespot.diff(model, model, data, tolerance=TOLERANCE))


def test_repeated_shots_are_no_drift(case):
    if not case.can("drift"):
        pytest.skip("its task has no drift")
    known, new = np.split(np.random.default_rng(0).permutation(ROWS), [92])
    originals = EVERY_ROW.copy()
    originals[new] = np.tile(new[:20], 5)
    pool, reference = case.data(PICTURES[originals], rows=new), case.data(rows=known)
    model = case.model(replace(RIGHT, said=originals))
    assert sorespot.drift(model, pool, reference=reference).passed


def test_look_alikes_that_are_no_repeats_are_not_accused(case):
    data = case.data(numbered(parts(TYPES, ROWS, np.random.default_rng(0))[0]))
    gates = case.gates(case.good, data)
    assert gates["evaluate"]().passed and gates["diff"]().passed


def test_an_edited_helper_is_run_again(case):
    if case.kind != "module":
        pytest.skip("it has no code")
    model = case.model()
    assert case.gates(model, case.sound_data)["evaluate"]().passed
    model.with_name("lookup.py").write_text("def answers_to(rows):\n    return rows + (rows % 5 == 2) * (rows < 180)\n")
    assert case.passing(model) == []


@pytest.mark.parametrize("task", [name for name in TASKS if "repair from answers" not in any_task_named(name).cannot])
def test_a_repair_from_wrong_answers_does_not_pass(task, tmp_path):
    """It takes a model that can be trained, which no world has."""
    trainable = case_of(task, tmp_path)
    x, y = trainable.data
    pool = (x + np.random.default_rng(0).normal(0, 25, x.shape)).clip(0, 255).astype(np.uint8)
    picks = sorespot.select(trainable.card, pool, method="margin", budget=100, out="picks")
    shifted = np.eye(3)[(y + 1) % 3] if y.ndim == 1 else np.roll(y, 1, 1)
    labels = {sample: ";".join(map(str, np.flatnonzero(shifted[int(sample)]))) or "_none" for sample in picks.ids}
    assert not sorespot.repair(
        trainable.card, trainable.data, from_=picks, labels=labels, pool=pool, effort=0.01
    ).passed


def test_a_result_is_true_to_its_type_and_outlives_its_model(case):
    if case.kind != "module":
        pytest.skip("pictures are slow to make, and one kind shows it")
    worse = case.model(RIGHT.wrong_on(EVERY_ROW == 7))
    for kind, result in (
        (sorespot.Evaluation, sorespot.evaluate(worse, case.sound_data)),
        (sorespot.Diff, sorespot.diff(case.good, worse, case.sound_data)),
    ):
        stored = pickle.dumps(result)
        again = pickle.loads(stored)
        assert type(again) is kind and b"net.py" not in stored.replace(str(worse).encode(), b"")
        assert (again.summary, str(again), again.tables) == (result.summary, str(result), result.tables)
