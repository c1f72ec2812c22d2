"""The repair of an embedding model: harden it, back off from too high a cost, and judge it on other speakers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.examples import Examples
from sorespot.core.data.hashing import read_hashes
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.runs.session import Session
from sorespot.core.search.spaces import Bound
from sorespot.features.repair.report import RepairedEncoder
from sorespot.features.repair.retraining import SHARES, backing_off
from sorespot.features.repair.speakers import Group, split_by_speaker
from sorespot.features.repair.stages import Stage
from sorespot.features.repair.steadying import steadied, steadying_steps
from sorespot.features.repair.trial_measures import Scores, attacked, carried_over, drawn_trials
from sorespot.features.repair.verdict import Outcome, Paired, Rates, accuracy_outcome

_CANNOT = {
    "select": "is a selection, and answers on a few trials cannot retrain an embedding model. Use them to choose its "
    "threshold, with `evaluate --trials`",
    "diagnose": "is a diagnosis, whose findings on an embedding model are faults of the data. Correct or drop the "
    "inputs that it lists",
}


def _bounds(subject: Subject, runs: Sequence[Run], of_scans: Sequence[Run]) -> list[Bound]:
    for run in runs:
        if run.command in _CANNOT and run not in of_scans:
            raise InputError(f"{run.folder}: {_CANNOT[run.command]}. To harden it, give a run of generate.")
        if run.command in _CANNOT:
            notices.skip(f"the scan's {run.command} step", "an embedding model is repaired from its tests alone")
    if not (bounds := list(dict.fromkeys(Bound(**r.summary["bound"]) for r in runs if r.command == "generate"))):
        raise InputError("the runs given with --from hold no tests. Give a run of generate.")
    if any(bound.kind != "natural" for bound in bounds):
        subject.encoder.require("gradients", "hardening")
    return bounds


def _back_off(pupil: Subject, original: Subject, held: Group, allowed: float) -> tuple[float, Scores]:
    """The largest share of the change that --max-drop allows. The training speakers would show too low a cost."""
    before = Scores.of(held, held.embedding).eer
    for share in backing_off(pupil, original, SHARES):
        if (after := Scores.of(held, pupil.logits(held.x))).eer - before <= allowed:
            if share < 1:
                notices.skip(
                    "cost on other speakers",
                    f"the held-out ones chose to keep {share:.0%} of the change, so their eer flatters it a little",
                )
            break
    return share, after


@dataclass
class _Judge:
    original: Subject
    mended: Subject
    trials: Examples
    by_speaker: np.ndarray
    measured: dict[str, Paired | Rates]

    def outcome(self, bound: Bound, number: int) -> Outcome:
        before = attacked(self.original, self.trials, bound)
        after = attacked(self.mended, self.trials, bound, before)
        both, same = Paired(before.survives, after.survives, self.by_speaker), self.trials.y.cpu().numpy() == 1
        ending = f"_{number}" if number > 1 else ""
        self.measured[f"robust_accuracy{ending}"] = both
        for name, kind in (("false_accept_rate", both[~same]), ("false_reject_rate", both[same])):
            self.measured[name + ending] = Paired(~kind.before, ~kind.after)
        fault = f"failures {bound.words(self.original.medium)}"
        if after.blindly and not before.blindly:
            evidence = "training masked its gradients, which hides failures from the search"
            return Outcome(fault, "failed", evidence, "Start with tests that change less.")
        kinds = {"the share of impostors kept out": both[~same], "the share of true pairs accepted": both[same]}
        advice = "Give more speakers or a higher --effort, or start with tests that change less."
        outcome = accuracy_outcome(fault, kinds, advice)
        if outcome.result == "failed":
            return replace(outcome, advice="Give a lower --effort, or start with tests that change less.")
        return accuracy_outcome(fault, kinds | {"robust_accuracy": both}, advice)


def repair_encoder(
    session: Session, data: Any, runs: Sequence[Run], of_scans: Sequence[Run], allowed: float, effort: float
) -> RepairedEncoder:
    subject, single = session.subject, session.subject.single
    bounds, earlier = _bounds(subject, runs, of_scans), read_hashes(subject.card.trained_on)
    training, held = split_by_speaker(session.runner, session.single_inputs(data, "data"), earlier)
    steps = steadying_steps(single, training, len(bounds), effort)
    pupil = steadied(single, training, bounds, steps, session.seed)
    before, (share, after) = Scores.of(held, held.embedding), _back_off(pupil, single, held, allowed)
    if subject.card.threshold is None:
        subject.adopt_threshold((before + Scores.of(training, training.embedding)).equal_error_threshold)
        notices.skip("threshold", f"the model has none, so {subject.card.threshold:g} is used: DATA's equal error rate")
    threshold = subject.card.one_threshold
    assert threshold is not None
    (mended := Subject(pupil.encoder)).adopt_threshold(carried_over(threshold, before, after))

    eer = Rates((before.eer, after.eer), len(before.same))
    judge = _Judge(subject, mended, *drawn_trials(subject, held), {"eer": eer})
    return RepairedEncoder(
        subject=mended,
        outcomes=[judge.outcome(bound, number) for number, bound in enumerate(bounds, 1)],
        measured=judge.measured,
        allowed_drop=allowed,
        trained_on=earlier | set(training.hashes),
        counts={"data": len(training)},
        held_out=len(held),
        remedies=["harden"],
        steps=steps,
        stages=[Stage("whole network", True, f"{share:.0%} of the change from {steps} steps")],
        speakers=(training.speakers, held.speakers),
        old_threshold=threshold,
    )
