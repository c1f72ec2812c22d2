"""From a request to findings: compare the two models, build the gate, and refuse a model at chance."""

from dataclasses import replace

from sorespot.core import notices
from sorespot.core.chance import Misfit
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.gate import Gate
from sorespot.core.matching import cluster_notes
from sorespot.core.predictor import Predictor
from sorespot.core.runs.proof import Proof
from sorespot.core.runs.suites import is_chosen_to_fail
from sorespot.features.diff.comparison import Comparison, Request
from sorespot.features.diff.report import DiffFindings
from sorespot.features.evaluate import Measure, Scorecard


def _warn_if_same(old: Predictor, new: Predictor) -> None:
    if old.behaviour == new.behaviour and old.threshold == new.threshold:
        notices.warn("OLD and NEW have the same weights, code and settings. Unless that is meant, check their paths.")


def _gate_on(measure: Measure | None, comparison: Comparison, kind: type[Scorecard]) -> Gate:
    """The task's usual gate, or one that judges `measure` alone."""
    gate = comparison.gate()
    if absent := gate.absent:
        classes = count(len(absent), "class", "classes")
        notices.skip(
            "classes", f"no {gate.DECISION} here is of {classes}, so a loss would not show ({first_few(absent, 3)})"
        )
    if measure is None or measure == Measure("cost"):
        return gate
    name = measure.name + measure.about
    change = gate.rates[name] if name in gate.rates else comparison.change_in(measure)
    if not change.scale:
        raise InputError(f"--measure {name}: these models and this data do not give it. `evaluate` shows what they do.")
    judges_classes = measure.name not in kind.WITHOUT_THRESHOLD
    unjudged = "other measures" if judges_classes else "other measures, and lost classes"
    notices.skip(unjudged, f"--measure asks only for {kind.title(measure.name)}{measure.about}")
    return replace(gate, measured={name: change}, judges_classes=judges_classes)


def _gate_unless_at_chance(
    comparison: Comparison, measure: Measure | None, kind: type[Scorecard], allow_chance: bool
) -> tuple[Gate, dict[str, Misfit]]:
    """The gate, and the misfit of OLD or of NEW where it is at chance.

    Unless `allow_chance`, an old model at chance is refused, and so is a new one at chance that would pass.
    """
    request = comparison.request
    old_misfit, new_misfit = (None, None) if is_chosen_to_fail(request.source) else comparison.misfits()
    if old_misfit and not allow_chance:
        raise old_misfit.refusal(f"OLD ({request.old.name}){', like NEW,' if new_misfit else ''}")
    gate = _gate_on(measure, comparison, kind)
    if new_misfit and gate.passed and not allow_chance:
        raise new_misfit.refusal(f"NEW ({request.new.name})")
    misfits = {"OLD": old_misfit, "NEW": new_misfit}
    return gate, {role: misfit for role, misfit in misfits.items() if misfit}


def _threshold_note(threshold: object, gate: Gate, kind: type[Scorecard]) -> str:
    note = f"NEW has no threshold of its own, so it is judged at OLD's, {threshold:g}."
    if gate.passed or gate.headline.change is None:
        return note
    return f"{note} If it will run at another, put that in its card. --measure {kind.WITHOUT_THRESHOLD[0]} needs none."


def judged(
    request: Request,
    measure: Measure | None,
    proof: Proof | None,
    *,
    allow_chance: bool,
    budget: int | str | None,
    effort: float,
) -> DiffFindings:
    """Compare the models, by `measure` alone if there is one. With a repair's `proof`, only a gain passes."""
    old = request.old.model
    new = request.new.model
    kind = old.task.part(Scorecard)
    borrows_threshold = old.task.needs_threshold and new.threshold is None  # comparing gives it the old one's

    comparison = old.task.part(Comparison).of(request)
    _warn_if_same(old, new)
    gate, misfits = _gate_unless_at_chance(comparison, measure, kind, allow_chance)
    notes = [misfit.words(role) for role, misfit in misfits.items()]
    if proof:
        gate = replace(gate, wants_gain=True, objections=proof.objections_to(old, new))
        notes.append(f"Only the {count(len(request.rows), 'input')} that the repair held out are compared.")
        if proof.caution:
            notes.append(f"From the repair: {proof.caution}")
    details = comparison.details(gate, budget, effort)

    if borrows_threshold and new.threshold is not None and gate.judges_classes:
        notes.append(_threshold_note(new.threshold, gate, kind))
    notes += cluster_notes(comparison.clusters, comparison.request.cluster)
    measure_name = measure.name + measure.about if measure and not request.costs else kind.MEASURES[0]
    return DiffFindings(comparison.request, measure_name, gate, details, notes, new_is_at_chance="NEW" in misfits)
