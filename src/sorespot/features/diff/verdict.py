"""The gate's verdict in words: what it rests on, and what would decide it."""

from collections.abc import Iterator

from sorespot.core.errors import capitalised, count, first_few
from sorespot.core.gate import Gate
from sorespot.core.stats.clusters import FEWEST_CLUSTERS
from sorespot.core.stats.paired import PASSING, Change, Verdict
from sorespot.core.stats.resampling import Estimated
from sorespot.core.stats.weighted import Saving

_STRONG_DESIGN_EFFECT = 2  # above it, more inputs from the same clusters add little


def points_of(change: float, decimals: int = 2) -> str:
    return f"{100 * change:+z.{decimals}f}".replace("-", "−")


def _cost_words(saving: Saving) -> str:
    change, low, high = (None if rise is None else f"{rise:+z.3g}".replace("-", "−") for rise in saving.in_own_units())
    if change is None:
        return f"without labels, the cost of an input changes by between {low} and {high}"
    return f"the cost of an input changes by {change} (95%: {low} to {high})"


def change_words(name: str, rate: Change) -> str:
    if isinstance(rate, Saving):
        return _cost_words(rate)
    if isinstance(rate, Estimated):
        if rate.words:
            return rate.words
        name = rate.title
    change, *ends = rate.in_own_units()
    low, high = map(points_of, ends)
    if not rate.scale:
        return f"no input here shows {name}"
    if change is None:
        return f"without labels, {name} changes by between {low} and {high} points"
    return f"{name} changes by {points_of(change)} points (95%: {low} to {high})"


def _reasons(gate: Gate) -> list[str]:
    """The reasons for the verdict, the deciding one first."""
    deciding = {} if gate.verdict in PASSING else gate.rates_that_are(gate.verdict)
    reasons = [change_words(*rate) for rate in deciding.items()]
    if gate.lost:
        reasons.append(gate.loss_words())
    if doubted := [*(one.name for one in gate.in_doubt), *gate.unproven]:
        reasons.append(f"it may have lost {first_few(doubted, 5)}")
    if gate.untested_costs:
        reasons.append(f"the data has no {first_few(gate.untested_costs, 5)}, so the cost is untested")
    if gate.verdict == "undecided" and gate.versions.clusters.are_too_few:
        reasons.append("the data has too few clusters to tell")
    reasons += [change_words(name, rate) for name, rate in gate.rates.items() if name not in deciding]
    if gate.headline is gate.saving:
        reasons.append(f"{change_words('accuracy', gate.versions.accuracy)}, which is not judged")
    named = {*doubted, *(one.name for one in gate.lost)}
    wiped = [one.name for one in gate.by_class if one.is_wiped_out and one.name not in named]
    if wiped and gate.judges_classes:
        reasons.append(
            f"it no longer gets {first_few(wiped, 5)} right, on one or two {gate.DECISION}s, which chance can do"
        )
    return reasons


def verdict_words(verdict: Verdict, tolerance: float, in_words: str = "") -> str:
    points = in_words or ("1 point" if tolerance == 0.01 else f"{100 * tolerance:g} points")
    return {
        "better": "The new model is better",
        "worse": "The new model is worse",
        "equivalent": f"The new model is equivalent, to within {points}",
        "no_worse": f"The new model is no worse, to within {points}",
        "undecided": "Undecided",
    }[verdict]


def headline(gate: Gate) -> str:
    as_cost = f"a cost of {gate.tolerance * gate.saving.unit:g}" if gate.saving and gate.headline is gate.saving else ""
    verdict = f"{verdict_words(gate.verdict, gate.tolerance, as_cost)}: {_reasons(gate)[0]}."
    return " ".join([verdict, *_on_the_repair(gate)])


def _on_the_repair(gate: Gate) -> list[str]:
    if not gate.wants_gain or gate.verdict not in PASSING:
        return []
    if gate.objections:
        return ["But the repair does not pass.", *gate.objections]
    return ["But a repair must show a gain, so it does not pass." if gate.lacks_gain else "The repair passes."]


def why_undecided_fails(gate: Gate) -> str:
    return f"It passes only once the data rules out a loss beyond --tolerance, which is {100 * gate.tolerance:g}."


def further_reasons(gate: Gate) -> list[str]:
    return [f"{capitalised(words).removesuffix('.')}." for words in _reasons(gate)[1:]]


def what_would_decide(gate: Gate, unsure: int) -> Iterator[str]:
    """Advice for an undecided gate. `unsure` is the number of answers of `_unsure`."""
    versions = gate.versions
    unlabelled = int(versions.unlabelled.sum())
    if missing := int(versions.missing.sum()):
        yield (
            f"Neither model answered {count(missing, gate.DECISION)}. Each counts against the gate, "
            "so mend or remove it."
        )
    if lacking := int(versions.lacking.sum()):
        yield f"OLD has no answer for {count(lacking, gate.DECISION)}, which can count only against NEW. Give it those."
    if unsure:
        yield f"{count(unsure, 'answer')} of `_unsure` may go either way. Another person may be able to settle them."
    if versions.clusters.are_too_few:
        yield f"It takes at least {FEWEST_CLUSTERS} {versions.clusters.noun}s."
    elif (wanted := gate.untested_costs or gate.unproven) and not gate.rates_that_are("undecided"):
        yield f"More labelled {gate.DECISION}s of {first_few(wanted, 5)} would decide."
    elif gate.needs:
        labels, inputs = gate.needs
        parts = []
        if labels:
            parts.append(f"{count(labels, 'more label')}, of the {unlabelled:,} disagreements without one")
        if inputs:
            where = " from other clusters" if versions.clusters.largest_effect > _STRONG_DESIGN_EFFECT else ""
            parts.append(count(inputs, f"more labelled {gate.DECISION}") + where)
        assumed = "the two are evenly matched" if gate.headline.change is None else "the rates hold"
        yield f"If {assumed}, deciding takes about {', and '.join(parts)}."
    elif not missing and not lacking:
        yield "No amount of data like this would show it to be within the tolerance. Give other data, or a larger one."
