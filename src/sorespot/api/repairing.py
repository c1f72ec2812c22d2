"""`repair`: a mended copy of the model."""

from dataclasses import asdict, dataclass
from typing import Any, Unpack

import numpy as np
from torch import nn

from sorespot import notices
from sorespot.api.options import Common, number, paths_among, positive
from sorespot.api.prescribing import Prescription
from sorespot.api.session import Session, session_for
from sorespot.data.entries import several
from sorespot.data.labelled import Labelled
from sorespot.data.overlap import read_marks
from sorespot.errors import InputError
from sorespot.model.torch_subject import TorchSubject
from sorespot.outputs.diagnosis import read_suspects
from sorespot.outputs.repair import Repaired
from sorespot.repairs.ledger import Ledger
from sorespot.repairs.retraining import planned_steps, retrain
from sorespot.runs.answered import pool_of, split_answers
from sorespot.runs.folder import Run, read_run
from sorespot.runs.result import Result, saved_folder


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
    session: Session, ledger: Ledger, diagnoses: list[Run], train: Any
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
        ledger.suspect(suspected)
    ledger.counts["suspects_left_out"] = len(known.rows) - len(rows)
    return known, rows


def repair(
    model: Any,
    data: Any,
    *,
    from_: Any,
    labels: Any = None,
    train: Any = None,
    pool: Any = None,
    max_drop: float | str = 2,
    effort: float = 1,
    **common: Unpack[Common],
) -> Repair:
    """Train a copy of the model with the remedies that the runs call for. `max_drop` is in points of accuracy."""
    positive(effort=effort)
    allowed = float(number(str(max_drop).removesuffix("%"), "--max-drop")) / 100
    runs = _runs(from_, with_answers=bool(labels))
    selections = [run for run in runs if run.command == "select"]
    if labels and not selections:
        raise InputError("--labels needs the selection that they answer. Add its run with --from.")
    with session_for("repair", model, data, common) as session:
        subject, ledger = session.subject, Ledger(session.runner)
        subject.require("training", "repair")
        assert isinstance(subject, TorchSubject)
        earlier = read_marks(subject.card.trained_on)
        if selections:
            source = session.data(pool_of(selections) if pool is None else pool, "pool")
            answers, audited, reserved = split_answers(selections, labels, source, subject.classes)
            ledger.bar(source, reserved)
        cleared = _cleared_rows(session, ledger, [run for run in runs if run.command == "diagnose"], train)
        plan = Prescription(subject, ledger, *ledger.split(session.labelled(data, "data"), earlier))
        if cleared:
            plan.clean += ledger.admit("train", *cleared)
        if selections:
            plan.add_answers(answers, audited)
        for run in runs:
            if run.command == "generate":
                plan.add_tests(run)
            elif run.command == "diagnose":
                plan.add_diagnosis(run)
        if not plan.remedies:
            raise InputError("the runs given with --from found nothing to repair. Give tests, answers or a finding.")

        steps = planned_steps(subject, plan.clean, plan.remedies, effort)
        mended = retrain(subject, plan.clean, plan.remedies, steps, session.seed)
        outcomes, names = plan.judge(mended), list(dict.fromkeys(remedy.name for remedy in plan.remedies))
        for outcome in outcomes:
            if outcome.result == "untold":
                notices.skip(outcome.fault, f"too few held-out inputs show this to tell a gain: {outcome.evidence}")
        before, after = ({name: paired.rates[side] for name, paired in plan.measured.items()} for side in (0, 1))
        repaired = Repaired(mended, plan.measured, outcomes, allowed, earlier | ledger.trained_on)
        summary = {
            "status": "complete" if repaired.passed else "partial" if repaired.accepted else "rejected",
            "passed": repaired.passed,
            "before": before,
            "after": after,
            "outcomes": [asdict(outcome) for outcome in outcomes],
            "remedies": names,
            "held_out": len(plan.held),
            "trained_on": ledger.counts,
            "steps": steps,
        }
        sources = {"from": [run.folder for run in runs], "labels": paths_among(labels)}
        return session.finish(
            Repair,
            repaired.report(ledger.counts),
            summary,
            sources | {"max_drop": max_drop, "effort": effort},
            repaired.files,
            model=mended.module.eval() if repaired.accepted else None,
            before=before,
            after=after,
        )
