"""The gate's verdict in words: what it rests on, and what would decide it."""

from collections.abc import Iterator

from sorespot.core.errors import count, first_few
from sorespot.core.gate import Gate
from sorespot.core.stats.paired import Tally


def _points(change: float) -> str:
    return f"{100 * change:+z.2f}".replace("-", "−")


def change_words(name: str, tally: Tally) -> str:
    low, high = map(_points, tally.interval)
    if not tally.scale:
        return f"no input here shows {name}"
    if tally.change is None:
        return f"without labels, {name} changes by between {low} and {high} points"
    return f"{name} changes by {_points(tally.change)} points (95%: {low} to {high})"


def _noun(gate: Gate) -> tuple[str, str]:
    return ("label", "labels") if gate.versions.old.has_label_sets else ("class", "classes")


def _loss_words(gate: Gate) -> str:
    if gate.versions.old.clusters.are_speakers:
        kinds = ("false accepts" if one.name == "different" else "false rejects" for one in gate.lost)
        return f"it has far more {' and '.join(kinds)}"
    return f"it has lost {count(len(gate.lost), *_noun(gate))} ({first_few([one.name for one in gate.lost], 5)})"


def headline(gate: Gate) -> str:
    points = f"{100 * gate.tolerance:g} point{'s' * (gate.tolerance != 0.01)}"
    opening = {
        "better": "The new model is better",
        "worse": "The new model is worse",
        "equivalent": f"The new model is equivalent, to within {points}",
        "no_worse": f"The new model is no worse, to within {points}",
        "undecided": "Undecided",
    }[gate.verdict]
    deciding = gate.rates_that_are(gate.verdict) if not gate.passed else gate.rates
    reasons = [change_words(*rate) for rate in deciding.items()]
    if gate.lost:
        reasons.insert(0, _loss_words(gate))
    elif gate.in_doubt and gate.verdict == "undecided":
        reasons.append(f"it may have lost {first_few([one.name for one in gate.in_doubt], 5)}")
    return f"{opening}: {reasons[0] if reasons else 'the data has too few clusters to tell'}."


def other_rates(gate: Gate) -> Iterator[str]:
    """Those that the headline does not give."""
    for words in (change_words(*rate) for rate in gate.rates.items()):
        if words not in headline(gate):
            yield f"{words[0].upper()}{words[1:]}."


def what_would_decide(gate: Gate, unsure: int) -> str:
    versions = gate.versions
    if (missing := int(versions.missing.sum())) and gate.needs is None:
        return f"Neither model answered {count(missing, 'input')}, which count against the gate. Mend or remove them."
    if gate.needs is None:
        return "More data like this would not decide. Give inputs of each kind, or a larger --tolerance."
    (labels, inputs), unlabelled = gate.needs, int(versions.unlabelled.sum())
    parts = [f"{count(labels, 'more label')}, of the {unlabelled:,} disagreements without one"] * bool(labels)
    parts += [
        count(inputs, "more labelled input") + ", from other clusters" * (versions.clusters.largest_effect > 2)
    ] * bool(inputs)
    assumed = "the two are evenly matched" if versions.accuracy.change is None else "the rates hold"
    text = f"If {assumed}, it takes about {', and '.join(parts)}, to decide."
    return text + f" {count(unsure, 'answer')} of `_unsure` may go either way." * bool(unsure)
