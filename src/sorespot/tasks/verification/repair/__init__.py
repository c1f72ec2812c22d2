"""The repair of an embedding model: harden it, back off from too high a cost, and judge it on other speakers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sorespot.core import notices
from sorespot.core.data.examples import Examples
from sorespot.core.data.hashing import read_hashes
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.runs.options import cluster_column
from sorespot.core.search.spaces import Bound
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.equal_errors import ScoredTrials
from sorespot.core.stats.rates import Rate
from sorespot.features.repair.cost import Cost, too_few, too_much
from sorespot.features.repair.depths import Depth, depths_of
from sorespot.features.repair.loop import Mended, Tuning, mend
from sorespot.features.repair.measures import hardening_outcome
from sorespot.features.repair.report import Repaired
from sorespot.features.repair.request import RepairRequest
from sorespot.features.repair.verdict import Outcome, Paired, Rates, accuracy_outcome
from sorespot.tasks.verification.model import Verifier, embedder_of
from sorespot.tasks.verification.repair.consistency import consistency_steps, consistency_trained
from sorespot.tasks.verification.repair.measures import carried_over, drawn_trials, equal_error_threshold, every_pair
from sorespot.tasks.verification.repair.speakers import Group, set_aside_for_tuning, split_by_speaker

_TRIALS_AT_ONCE = 32
_CANNOT = {
    "select": "is a selection, and answers on a few trials cannot retrain an embedding model. Use them to choose its "
    "threshold, with `evaluate --trials`",
    "diagnose": "is a diagnosis, whose findings on an embedding model are faults of the data. Correct or drop the "
    "inputs that it lists",
}


@dataclass(frozen=True, kw_only=True)
class RepairedEmbedder(Repaired):
    _UNIT: ClassVar = "Trials"

    speakers: tuple[int, int]
    """Trained on, and held out."""
    old_threshold: float

    def summary(self) -> dict[str, Any]:
        speakers = dict(zip(("trained_on", "held_out"), self.speakers))
        return super().summary() | {"threshold": self.subject.card.threshold, "speakers": speakers}

    def _clean_words(self) -> str:
        before, after = self.measured["eer"].rates
        return f"On {self.speakers[1]} held-out speakers, the equal error rate went from {before:.2%} to {after:.2%}."

    def _held_words(self) -> str:
        return f"No input of these {self.speakers[1]} speakers was trained on. Each model has its own threshold."

    def _notes(self) -> list[str]:
        threshold = f"  threshold: {self.old_threshold:g} → {self.subject.card.threshold:g}, which is as strict"
        notes = [*super()._notes(), threshold]
        if self.accepted:
            notes.append("Its embeddings have changed: enrol everyone again.")
        return notes


def _cost(rise: Rate, speakers: Clusters, allowed: float) -> Cost:
    """What the repair cost, from the rise in the equal error rate on unchanged inputs."""
    high = float(np.nan_to_num(rise.high, nan=1))
    breach, caveat = too_much("the equal error rate rose", rise.value, high, allowed, "Give more speakers")
    return Cost(rise.low, high, breach, too_few(speakers) or caveat)


def _bounds(subject: Subject, runs: Sequence[Run], of_scans: Sequence[Run]) -> list[Bound]:
    """The distinct bounds of the runs of `generate`, to harden against. Runs that cannot be used are refused."""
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


def _tuning(speakers: Group | None) -> Tuning:
    if speakers is None:
        return Tuning(None)
    return Tuning(lambda model: every_pair(speakers, model.logits(speakers.x)).sweep.eer)


@dataclass
class _Judge:
    original: Subject
    mended: Subject
    trials: Examples
    speakers: Clusters
    measured: dict[str, Paired | Rates]

    def outcome(self, bound: Bound, number: int) -> Outcome:
        """Whether hardening worked. A gain must show over all trials, and harm to either kind of trial fails it."""
        advice = "Give more speakers or a higher --effort, or start with tests that change less."
        both, outcome = hardening_outcome(
            self.original, self.mended, self.trials, self.speakers, bound, advice, _TRIALS_AT_ONCE
        )
        same = self.trials.y.cpu().numpy() == 1
        ending = f"_{number}" if number > 1 else ""
        self.measured[f"robust_accuracy{ending}"] = both
        for name, kind in (("false_accept_rate", both[~same]), ("false_reject_rate", both[same])):
            self.measured[name + ending] = Paired(~kind.before, ~kind.after, kind.clusters)
        kinds = {"the share of impostors kept out": both[~same], "the share of true pairs accepted": both[same]}
        harm = accuracy_outcome(outcome.fault, kinds, advice)
        if harm.result == "failed":
            return replace(harm, advice="Give a lower --effort, or start with tests that change less.")
        return outcome


def _hardened(request: RepairRequest, embedder: Subject, used: Group, bounds: list[Bound]) -> tuple[Mended, int]:
    """The embedder after training against the bounds, and the steps that each depth was trained for."""
    training, tuning = set_aside_for_tuning(used)
    steps = consistency_steps(embedder, training, len(bounds), request.effort)

    def train(start: Subject, depth: Depth) -> tuple[Subject, int]:
        return consistency_trained(start, training, bounds, steps, request.session.seed, depth), steps

    depths = depths_of(embedder, needs_early_layers=True)
    return mend(embedder, train, depths, _tuning(tuning), request.max_drop), steps


def _settle_threshold(subject: Subject, held_out_trials: ScoredTrials, used: Group) -> float:
    """The original model's threshold. One that has none is given that of the equal error rate."""
    if subject.card.threshold is None:
        subject.adopt_threshold(equal_error_threshold(held_out_trials, every_pair(used, used.embedding)))
        notices.skip("threshold", f"the model has none, so {subject.card.threshold:g} is used: DATA's equal error rate")
    threshold = subject.card.one_threshold
    assert threshold is not None
    return threshold


def repair_embedder(request: RepairRequest) -> RepairedEmbedder:
    """Harden the model on some speakers, give it an equally strict threshold, and judge it on the others."""
    session = request.session
    subject = session.subject
    embedder = embedder_of(subject)
    clips = session.single_inputs(request.data, "data")
    bounds = _bounds(subject, request.runs, request.of_scans)
    earlier = read_hashes(subject.card.trained_on)
    used, held = split_by_speaker(session.runner, clips, earlier, cluster_column(clips, request.cluster))

    hardened, steps = _hardened(request, embedder, used, bounds)

    before = every_pair(held, held.embedding)
    after = every_pair(held, hardened.subject.logits(held.x))
    threshold = _settle_threshold(subject, before, used)
    mended = Verifier(hardened.subject.encoder)
    mended.adopt_threshold(carried_over(threshold, before, after))

    eer = Rates((before.sweep.eer, after.sweep.eer), len(before.same))
    trials, speakers = drawn_trials(subject, held)
    judge = _Judge(subject, mended, trials, speakers, measured={"eer": eer})
    return RepairedEmbedder(
        subject=mended,
        outcomes=[judge.outcome(bound, number) for number, bound in enumerate(bounds, 1)],
        measured=judge.measured,
        cost=_cost(before.rise_to(after), before.speakers, request.max_drop),
        trained_on=earlier | set(used.hashes),
        counts={"data": len(used)},
        held_out=len(held),
        clusters=used.speakers + held.speakers,
        remedies=["harden"],
        steps=steps,
        stages=hardened.stages,
        speakers=(used.speakers, held.speakers),
        old_threshold=threshold,
    )
