"""`replay`: run saved tests against a model, and gate on them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

from sorespot.core import notices
from sorespot.core.errors import InputError, first_few
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import Common, Data, Model, PathLike, Saved, TrialList, amount, path_of
from sorespot.core.runs.report import InRun, Next
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.session import Session, session_for
from sorespot.core.runs.suites import is_chosen_to_fail
from sorespot.features.replay.report import Baseline, Outcomes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Replay(Result):
    """Ids. `fixed` and `regressed` are empty without a baseline; `passed` says whether the gate held."""

    failed: tuple[str, ...]
    fixed: tuple[str, ...]
    regressed: tuple[str, ...]


def _compared(baseline: Baseline, outcomes: Outcomes) -> Outcomes:
    """The outcomes with how each test did in the baseline. Tests that are gone or new are noted."""
    tests, gone = baseline.compared(outcomes.tests, outcomes.source, outcomes.classes)
    unreadable = {sample for sample, _ in outcomes.unread}
    if gone := [sample for sample in gone if sample not in unreadable]:
        notices.skip(
            "missing tests",
            f"{len(gone):,} of the baseline's are gone or changed ({first_few(gone, 3)}), and count against the gate. "
            "If that is meant, record a new baseline",
        )
    unknown = [test for test in tests if test.passed_before is None]
    unproven = [test.id for test in unknown if baseline.could_not_run(test) and not test.passed]
    if new := [test for test in unknown if not baseline.could_not_run(test)]:
        failing = sum(not test.passed for test in new)
        notices.skip(
            "new tests", f"{len(new):,} are not in the baseline, so the gate ignores the {failing:,} that fail"
        )
    return replace(outcomes, tests=tests, gone=gone, unproven=unproven, has_baseline=True)


def _gated(outcomes: Outcomes, max_failures: int | str) -> Outcomes:
    """The outcomes with the number of failures allowed. A gate that nothing could fail is refused or noted."""
    size = len(outcomes.tests) + len(outcomes.unread)
    allowed = amount(max_failures, size, "--max-failures")
    if allowed >= size + len(outcomes.gone):
        raise InputError(f"--max-failures {max_failures} allows every test to fail. Lower it, or leave it out.")
    passed_before = sum(bool(test.passed_before) for test in outcomes.tests)
    if outcomes.has_baseline and passed_before <= allowed:
        notices.skip(
            "regressions",
            f"{passed_before:,} of these tests passed in the baseline, so no wrong answer could fail the gate. Record "
            "one on labelled data, or with a model that passes the suite",
        )
    return replace(outcomes, allowed=allowed)


def _result(session: Session, outcomes: Outcomes, step: Next, options: Mapping[str, Any]) -> Replay:
    return session.finish(
        Replay,
        outcomes.report(step),
        outcomes.summary(),
        options,
        files=outcomes.files,
        cases=outcomes.cases,
        failed=tuple(test.id for test in outcomes.failed),
        fixed=tuple(test.id for test in outcomes.fixed),
        regressed=tuple(test.id for test in outcomes.regressed),
    )


def replay(
    model: Model,
    data: Data | Saved,
    *,
    baseline: Saved | None = None,
    max_failures: int | str | None = None,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    allow_chance: bool = False,
    trials: TrialList | None = None,
    **common: Unpack[Common],
) -> Replay:
    """Run saved tests against a model, and gate on them.

    Parameters
    ----------
    model : str, path, torch.nn.Module or DataFrame
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module. For a model that cannot be run,
        "predictions:FILE" or a DataFrame of its predictions.
    data : saved Generation, path, array, (x, y), dict or dataset
        A suite, or any labelled inputs.
    baseline : path or saved Replay, optional
        An earlier replay. The gate then counts only regressions.
    max_failures : int or str, optional
        The gate: a count, or a percentage of the tests.
    junit : str or path, optional
        Also write JUnit XML to this file.
    markdown : str or path, optional
        Also append the verdict and its main table to this file, for a pull request or a job summary.
    allow_chance : bool, default False
        Replay a model that is no better than chance. By default that is refused, as the model or the data is most often
        misread.
    trials : path or list of (answer, a, b), optional
        For a verification model: a VoxCeleb or Kaldi list of trials. A suite needs none.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Replay
        The ids that `failed`, were `fixed` and `regressed`. It `passed` if the gate held.

    Examples
    --------
    >>> result = sorespot.replay("model.toml", "pool.npz", baseline="baseline", max_failures=0)
    >>> result.passed, result.regressed
    (True, ())
    """
    withdraw(junit)
    data = saved_folder(data) if isinstance(data, Result) else data
    earlier = None if baseline is None else Baseline(saved_folder(baseline))
    amount(max_failures or 0, 0, "--max-failures")  # a bad value is refused before the model loads
    with session_for("replay", model, data, common) as session:
        source, _ = session.data_and_answers(data, trials, None)
        if earlier:
            session.model.read_as(earlier.summary)
        if max_failures is not None:
            session.hold_threshold(source, "--max-failures")
        session.warn_if_trained_on(source)

        outcomes = session.task.part(Outcomes).of(session.passes, source)
        if is_chosen_to_fail(source):
            outcomes = replace(outcomes, misfit=None)
        if earlier:
            outcomes = _compared(earlier, outcomes)
        if max_failures is not None:
            outcomes = _gated(outcomes, max_failures)
        # A model at chance would make a baseline that any other passes.
        if outcomes.misfit and outcomes.gate_holds and not (allow_chance or earlier):
            raise outcomes.misfit.refusal(session.model.name)

        step = session.next(
            "gate a later model on regressions", "replay", data, trials=trials, baseline=InRun(), max_failures=0
        )
        options = {
            "baseline": earlier and earlier.folder,
            "max_failures": max_failures,
            "junit": junit,
            "markdown": markdown,
            "trials": path_of(trials),
            "allow_chance": allow_chance,
        }
        return _result(session, outcomes, step, options)
