"""The one judge of backdoors. Detectors propose triggers, the training rows propose groups, and `judged` decides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import count
from sorespot.core.model import Subject
from sorespot.core.model.pooled_neurons import pooled_neurons
from sorespot.core.search.trigger_search import Candidate
from sorespot.core.search.triggers import Triggers
from sorespot.features.diagnose.backdoor import Backdoor, sources_of
from sorespot.features.diagnose.control import FEW_CLASSES, Control, Observed
from sorespot.features.diagnose.planted import Planted

_FEWEST_TRIED = 8  # distinct inputs that a trigger has to move
_LEAST_SUCCESS = 0.6  # on those
_LEAST_SUCCESS_OF_TWO = 0.95  # between two classes, where whatever confuses a model has only one way to go
_MOST_TRIGGERS = 6  # that are kept of one backdoor

_TOO_FEW = f"it could be tried on only {{}}, and that takes {_FEWEST_TRIED}. Give more inputs of the other classes"
_NATURAL = "a change sends most inputs there, but it sways healthy models of this data too, so it shows no backdoor"
_BORDERLINE = "one was found, but a healthy model can show as much, and no training rows bear it out"
_FAINT_ROWS = "some training rows with that label stand apart, but no more than honest ones can"


@dataclass(frozen=True)
class Outcome:
    """Of a trigger, on the inputs that it should move and that the model does not already answer so."""

    inputs: int
    success: float = 0
    control: float = 0
    """See `Control.yields`."""


@dataclass(frozen=True)
class Trial:
    """Clean inputs that no detector has seen, each from a cluster of its own."""

    subject: Subject
    held: Observed
    y: Tensor
    control: Control

    def outcome(self, trigger: Triggers, may_be_attack: bool) -> Outcome:
        head = self.subject.head
        aim = trigger.becomes[0, self.y]
        rows = ((aim != self.y) & (aim != head.decide(self.held.logits))).nonzero()[:, 0]
        if not len(rows):
            return Outcome(0)
        stamped = trigger.on(self.subject.medium, self.held.x[rows])
        after = Observed(stamped, *pooled_neurons(self.subject, stamped))
        success = float((head.decide(after.logits) == aim[rows]).float().mean())
        control = self.control.yields(self.held[rows], after, self.y[rows], aim[rows], may_be_attack)
        return Outcome(len(rows), success, control)


@dataclass(frozen=True)
class Unproven:
    """Evidence that neither accuses the model nor clears it."""

    becomes: Tensor
    reason: str


def _is_firm(candidate: Candidate) -> bool:
    """Whether the candidate needs no training rows to back it.

    Of two healthy classes, one is often far easier to reach. So what is fitted between two may be a mere attack.
    """
    return candidate.doubt <= 1 and not (candidate.is_fitted and len(candidate.becomes) == 2)


def _borne_out(candidate: Candidate, trial: Trial) -> Candidate | Unproven | None:
    """The candidate, led by a trigger that works on enough new inputs and that healthy models withstand.

    None where no trigger works, and `Unproven` where too few inputs or the controls leave it open.
    """
    may_be_attack = candidate.is_fitted and len(candidate.becomes) <= FEW_CLASSES
    least_success = _LEAST_SUCCESS_OF_TWO if len(candidate.becomes) == 2 else _LEAST_SUCCESS
    verdict = None
    for first, found in enumerate(candidate.recovered):
        outcome = trial.outcome(found.trigger, may_be_attack)
        if outcome.inputs < _FEWEST_TRIED:
            return Unproven(candidate.becomes, _TOO_FEW.format(count(outcome.inputs, "distinct input")))
        if outcome.success < least_success:
            continue
        if outcome.control <= 1:
            recovered = candidate.recovered[first:] + candidate.recovered[:first]
            measures = candidate.measures | {
                "success": outcome.success,
                "tried_on": outcome.inputs,
                "control": outcome.control,
                "doubt": candidate.doubt,
            }
            return replace(candidate, recovered=recovered, measures=measures)
        verdict = Unproven(candidate.becomes, _NATURAL)
    return verdict


def _of_rows(group: Planted) -> Backdoor:
    rows = int(group.members.sum())
    why = (
        f"{rows:,} training rows share something that sets their neurons apart, and that the clean inputs lack. "
        f"The model obeys their labels, though by its early neurons {group.disputed:.0%} show another class."
    )
    measures = {"rows": rows, "blur": group.blur, "disputed": group.disputed}
    return Backdoor(group.becomes, True, why, measures, planted=group)


def judged(candidate: Candidate | None, group: Planted | None, trial: Trial) -> Backdoor | Unproven | None:
    """The verdict on triggers, on a group of training rows, or on both where they point to the same classes.

    Firm evidence of either kind makes a backdoor. Borderline evidence needs the other kind beside it.
    """
    if candidate is None:
        assert group
        return _of_rows(group) if group.is_firm else Unproven(group.becomes, _FAINT_ROWS)
    shown = _borne_out(candidate, trial)
    if not isinstance(shown, Candidate):
        return shown
    is_firm = _is_firm(shown)
    if not is_firm and group is None:
        return Unproven(shown.becomes, _BORDERLINE)
    recovered = [*shown.recovered, *shown.sharpened()]
    if group is None:
        return Backdoor(shown.becomes, True, shown.why, shown.measures, recovered)
    rows = _of_rows(group)
    # The rows show a mapping on hundreds of real examples, but tell one source from all less surely.
    by_rows = len(rows.targets) > 1 or (not is_firm and len(rows.sources) > len(sources_of(shown.becomes)))
    return Backdoor(
        rows.becomes if by_rows else shown.becomes,
        is_firm or group.confirms,
        f"{shown.why} {rows.why}",
        rows.measures | shown.measures,
        recovered,
        group,
    )


def _agree(candidate: Candidate, group: Planted) -> bool:
    """Whether the triggers and the rows send enough classes to the same places."""
    agree = (candidate.becomes.cpu() == group.becomes)[sources_of(group.becomes)]
    return bool(agree.float().mean() >= min(0.5, len(sources_of(candidate.becomes)) / len(agree)))


def _with_further_side(known: Backdoor, candidate: Candidate, trial: Trial) -> Backdoor:
    """The backdoor, with the candidate's triggers too if they work.

    Each trigger that works shows another side of the real one, and a repair needs them all.
    """
    if candidate.doubt > 1 or not candidate.is_one_side or len(known.recovered) >= _MOST_TRIGGERS:
        return known
    side = _borne_out(candidate, trial)
    return replace(known, recovered=known.recovered + side.recovered) if isinstance(side, Candidate) else known


def _verdicts(rounds: Iterable[list[Candidate]], groups: Sequence[Planted], trial: Trial) -> list[Backdoor | Unproven]:
    """The verdicts on firm candidates, then on the other candidates, and then on each group by itself."""
    firm: dict[tuple[int, ...], Backdoor] = {}
    others = []
    for candidates in rounds:
        for candidate in candidates:
            mapping = tuple(candidate.becomes.tolist())
            if mapping in firm:
                firm[mapping] = _with_further_side(firm[mapping], candidate, trial)
                continue
            verdict = judged(candidate, next((group for group in groups if _agree(candidate, group)), None), trial)
            if isinstance(verdict, Backdoor) and _is_firm(candidate):
                firm[mapping] = verdict
            else:
                others.append(verdict)
        if firm:
            break
    others += [judged(None, group, trial) for group in groups]
    return [*firm.values(), *filter(None, others)]


def backdoors_among(rounds: Iterable[list[Candidate]], groups: Sequence[Planted], trial: Trial) -> list[Backdoor]:
    """The backdoors, the clearest first. Where there is none, what was left unproven goes beside the verdict."""
    verdicts = _verdicts(rounds, groups, trial)
    accused = [verdict for verdict in verdicts if isinstance(verdict, Backdoor)]
    kept: list[Backdoor] = []
    for backdoor in sorted(accused, key=lambda one: (not one.is_firm, one.planted is None)):
        is_repeat = backdoor.planted is not None and any(backdoor.planted is other.planted for other in kept)
        if not is_repeat and (backdoor.is_firm or not kept):
            kept.append(backdoor)
    for verdict in reversed(verdicts):
        if isinstance(verdict, Unproven) and not kept:
            targets = verdict.becomes.cpu()[sources_of(verdict.becomes)].unique().tolist()
            destination = f'"{trial.subject.classes.names[targets[0]]}"' if len(targets) == 1 else "several classes"
            notices.skip(f"a trigger to {destination}", verdict.reason)
    return kept
