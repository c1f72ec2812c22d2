"""What a repair costs on clean inputs, and whether the held-out ones show that to be within --max-drop."""

import math
from dataclasses import dataclass

from sorespot.core.errors import count, first_few
from sorespot.core.gate import Gate
from sorespot.core.stats.clusters import FEWEST_CLUSTERS, Clusters


@dataclass(frozen=True)
class Cost:
    low: float
    high: float
    """The 95% interval of the fall in clean accuracy, or of the rise in the equal error rate."""
    breach: str = ""
    """Why no model is written, and what to do."""
    caveat: str = ""
    """Why the model does not pass, though it is written."""


def too_much(what: str, drop: float, high: float, allowed: float, cure: str) -> tuple[str, str]:
    """The breach and the caveat, of which at most one has words."""
    accept = f"{cure}, or accept that with --max-drop {min(100, math.ceil(1000 * high - 1e-4) / 10):g}."
    limit = f"--max-drop allows {100 * allowed:g}"
    if drop > allowed + 1e-6:
        return f"{what} by {100 * drop:.2f} points, perhaps by {100 * high:.2f}, and {limit}. {accept}", ""
    if high > allowed:
        return "", f"The held-out data cannot rule out that {what} by {100 * high:.2f} points, and {limit}. {accept}"
    return "", ""


def too_few(clusters: Clusters) -> str:
    words = (
        f"Only {count(clusters.count, clusters.noun)} were held out, and it takes {FEWEST_CLUSTERS} to tell. Give more."
    )
    return words * clusters.are_too_few


def classifier_cost(gate: Gate) -> Cost:
    more = f"about {gate.needs[1]:,} " if gate.verdict == "undecided" and gate.needs and gate.needs[1] else ""
    cure = f"Give DATA enough to hold out {more}more inputs" if more else "Give more labelled inputs in DATA"
    breaches: list[str] = []
    caveats = [too_few(gate.versions.old.clusters)]
    for name, tally in gate.rates.items():
        what = f"{name.replace('accuracy', 'clean accuracy')} fell"
        breach, caveat = too_much(what, -(tally.change or 0), -tally.interval[0], gate.tolerance, cure)
        breaches, caveats = [*breaches, breach], [*caveats, caveat]
    if lost := [f"{one.name} ({one.fixed} fixed, {one.regressed} regressed)" for one in gate.lost]:
        caveats.insert(0, f"Recall fell far for {first_few(lost, 5)}. Give more inputs of that in DATA.")
    if gate.unproven:
        caveats.append(f"It may have lost {first_few(gate.unproven, 5)}. Give more inputs of that in DATA.")
    low, high = gate.versions.accuracy.interval
    return Cost(-high, -low, next(filter(None, breaches), ""), next(filter(None, caveats), ""))


def cost_without(absent: list[str]) -> Cost:
    """Training wears away a class that it has no input of, and no held-out input could show that."""
    cure = "Add some to DATA, or accept that with --allow-absent."
    return Cost(0, 1, f"it has no input of {first_few(absent, 5)}, which training could lose unseen. {cure}")
