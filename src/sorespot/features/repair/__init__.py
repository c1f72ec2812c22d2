"""`repair`: a mended copy of the model."""

from dataclasses import asdict, dataclass
from typing import Any, Unpack

import numpy as np
from torch import nn

from sorespot.core import notices
from sorespot.core.data.entries import several
from sorespot.core.data.hashing import read_hashes
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.runs.folder import Run, read_run
from sorespot.core.runs.options import (
    Common,
    Data,
    Labels,
    Model,
    Runs,
    number,
    paths_among,
    positive,
    with_common_options,
)
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.session import Session, session_for
from sorespot.features.repair.answers import drawn_at_random, pool_of, split_answers
from sorespot.features.repair.depths import is_large
from sorespot.features.repair.diagnoses import read_suspects
from sorespot.features.repair.holdout import HoldoutSplit
from sorespot.features.repair.plan import TreatmentPlan
from sorespot.features.repair.report import Repaired
from sorespot.features.repair.retraining import planned_steps, retrain
from sorespot.features.repair.stages import StagedRepair


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Repair(Result):
    model: nn.Module | None
    """The repaired copy, in eval mode, or None where it was rejected."""
    before: dict[str, float]
    after: dict[str, float]


def _runs(given: Any, with_answers: bool) -> list[Run]:
    """A scan stands for its steps. Its selection is optional, and counts only once there are answers."""
    steps = ["select"] * with_answers + ["generate", "diagnose"]
    runs = []
    for folder in dict.fromkeys(saved_folder(run) for run in several(given)):
        run = read_run(folder, "select", "generate", "diagnose", "scan")
        if run.command == "scan":
            runs += [read_run(folder / step, step) for step in steps if (folder / step).is_dir()]
        else:
            runs.append(run)
    return runs


def _cleared_rows(
    session: Session, holdout: HoldoutSplit, diagnoses: list[Run], train: Any
) -> tuple[Labelled, np.ndarray] | None:
    """The training data, and its rows that no diagnosis suspects."""
    for run in diagnoses:
        if not run.is_of(session.subject):
            raise InputError(f"{run.folder}: is the diagnosis of another model. Run diagnose on this one.")
    with_findings = [run for run in diagnoses if run.summary["findings"]]
    if train is None or not with_findings:
        return None
    known = session.labelled(train, "train")
    rows = known.rows
    for run in with_findings:
        cleared, suspected = read_suspects(run, known)
        rows = np.intersect1d(rows, cleared)
        holdout.suspect(suspected)
    holdout.counts["suspects_left_out"] = len(known.rows) - len(rows)
    return known, rows


@with_common_options
def repair(
    model: Model,
    data: Data,
    *,
    from_: Runs,
    labels: Labels | None = None,
    train: Data | None = None,
    pool: Data | None = None,
    max_drop: float | str = 2,
    effort: float = 1,
    **common: Unpack[Common],
) -> Repair:
    """Train a copy of the model with the remedies that earlier runs call for, and judge it on held-out inputs.

    A network of a million weights or more is repaired in stages, from its head down, while tuning data agrees.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset
        Clean labelled inputs. A part is held out to judge by.
    from_ : path, saved result, or a list of these
        Runs of `select`, `generate`, `diagnose` or `scan`.
    labels : path, saved Selection, dict, or a list of these, optional
        Answers: tables, Label Studio exports, labelled runs, or dicts from id to class.
    train : path, array, (x, y), dict or dataset, optional
        The labelled inputs that the model was trained on.
    pool : path, array, (x, y), dict or dataset, optional
        The selection's pool, if it has moved or was in memory.
    max_drop : float or str, default 2
        Reject the copy if clean accuracy falls by more points than this.
    effort : float, default 1
        Train this many times as long. Above 1, a large network is also trained below a head that sufficed.
    **common
        The options that every function takes, under Other Parameters.

    Returns
    -------
    Repair
        The `model`, or None if rejected; and each measure `before` and `after`. It `passed` if measurably better.

    Examples
    --------
    >>> result = sorespot.repair("model.toml", "reference.npz", from_="diagnosis")
    >>> result.after["trigger_success"] < 0.1 < result.before["trigger_success"]
    True
    """
    positive(effort=effort)
    allowed = float(number(str(max_drop).removesuffix("%"), "--max-drop")) / 100
    runs = _runs(from_, with_answers=bool(labels))
    selections = [run for run in runs if run.command == "select"]
    if labels and not selections:
        raise InputError("--labels needs the selection that they answer. Add its run with --from.")
    with session_for("repair", model, data, common) as session:
        subject, holdout = session.subject, HoldoutSplit(session.runner)
        subject.encoder.require("training", "repair")
        earlier = read_hashes(subject.card.trained_on)
        if selections:
            source = session.data(pool_of(selections) if pool is None else pool, "pool")
            answers, audited, reserved = split_answers(selections, labels, source, subject.classes)
            holdout.bar(source, reserved)
        cleared = _cleared_rows(session, holdout, [run for run in runs if run.command == "diagnose"], train)
        clean, held = holdout.split(session.labelled(data, "data"), earlier)
        plan = TreatmentPlan(subject, holdout, [clean], held)
        if cleared:
            plan.clean_parts.append(holdout.admit("train", *cleared))
        if selections:
            plan.add_answers(answers, audited, drawn_at_random(selections, answers))
        for run in runs:
            if run.command == "generate":
                plan.add_tests(run)
            elif run.command == "diagnose":
                plan.add_diagnosis(run)
        if not plan.remedies and not plan.field:
            raise InputError("the runs given with --from found nothing to repair. Give tests, answers or a finding.")

        if is_large(subject):
            staged = StagedRepair(plan, allowed, effort, session.seed)
            (mended, trial), steps, stages = staged.run(), staged.steps, staged.stages
        else:
            steps, trial, stages = planned_steps(subject, plan.clean, plan.remedies, effort), None, []
            mended = retrain(subject, plan.clean, plan.remedies, steps, session.seed)
        outcomes = plan.judge(mended, trial)
        names = list(dict.fromkeys(["fine-tune"] * bool(selections) + [remedy.name for remedy in plan.remedies]))
        for outcome in outcomes:
            if outcome.result == "untold":
                notices.skip(outcome.fault, f"too few held-out inputs show this to tell a gain: {outcome.evidence}")
        before, after = ({name: paired.rates[side] for name, paired in plan.measured.items()} for side in (0, 1))
        repaired = Repaired(mended, plan.measured, outcomes, allowed, earlier | holdout.trained_on, stages)
        summary = {
            "status": "complete" if repaired.passed else "partial" if repaired.accepted else "rejected",
            "passed": repaired.passed,
            "before": before,
            "after": after,
            "outcomes": [asdict(outcome) for outcome in outcomes],
            "remedies": names,
            "held_out": len(plan.held),
            "trained_on": holdout.counts,
            "steps": steps,
            "stages": [asdict(stage) for stage in stages],
        }
        sources = {"from": [run.folder for run in runs], "labels": paths_among(labels)}
        return session.finish(
            Repair,
            repaired.report(holdout.counts),
            summary,
            sources | {"max_drop": max_drop, "effort": effort},
            repaired.files,
            model=mended.encoder.module.eval() if repaired.accepted else None,
            before=before,
            after=after,
        )
