"""What a repair costs on clean inputs, and whether the held-out ones show that to be within --max-drop."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sorespot.core.costs import MistakeCosts
from sorespot.core.errors import count, first_few
from sorespot.core.gate import Gate, Versions
from sorespot.core.matches import Matches
from sorespot.core.model import Subject
from sorespot.core.stats.clusters import FEWEST_CLUSTERS, Clusters

_WORDS = {"saving": "the saving on clean inputs, by --cost,"}


@dataclass(frozen=True)
class Cost:
    low: float
    high: float
    """The 95% interval of the fall in clean accuracy, or of the rise in the equal error rate."""
    breach: str = ""
    """Why no model is written, and what to do."""
    caveat: str = ""
    """Why the model does not pass, though it is written."""
    remark: str = ""
    """What is not ruled out, though that does not stop it from passing."""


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


def _matches(subject: Subject, logits: Tensor, y: Tensor, clusters: Clusters) -> Matches:
    head = subject.head
    rows = np.arange(len(y))
    answered = logits.isfinite().all(1)
    found = {"answer": head.decide(logits[answered]), "confidence": head.confidence(logits[answered])}
    records = {name: values.cpu().numpy() for name, values in found.items()} | {"row": rows[answered.cpu()]}
    return subject.task.matches.of(rows, y.cpu().numpy(), records, clusters)


def gate_between(
    old: tuple[Subject, Tensor],
    new: tuple[Subject, Tensor],
    y: Tensor,
    clusters: Clusters,
    allowed: float,
    costs: MistakeCosts | None = None,
    turns: np.ndarray | None = None,
) -> Gate:
    """The gate of `diff`, on two models and their logits for the same inputs."""
    rows = np.arange(len(y))
    sides = _matches(*old, y, clusters), _matches(*new, y, clusters)
    versions = Versions(*sides, rows if turns is None else turns, rows >= 0)
    return old[0].task.gate(versions, old[0].classes, allowed, costs)


def lost_classes(gate: Gate) -> str:
    """In words, the classes that are lost or may be. Empty if none is."""
    if lost := [f"{one.name} ({one.fixed} fixed, {one.regressed} regressed)" for one in gate.lost]:
        return f"recall fell far for {first_few(lost, 5)}"
    return f"it may have lost {first_few(gate.unproven, 5)}" if gate.unproven else ""


def classifier_cost(gate: Gate, is_for_a_pool: bool, most_changed: float = 1) -> Cost:
    """A repair for a pool is proved on the pool. On DATA, only the fall that is measured must be within the limit.

    That is also enough where at most `most_changed` of a pool's answers change, and that is within the limit.
    """
    more = f"about {gate.needs[1]:,} " if gate.verdict == "undecided" and gate.needs and gate.needs[1] else ""
    cure = f"Give DATA enough to hold out {more}more inputs" if more else "Give more labelled inputs in DATA"
    breaches: list[str] = []
    doubts = [too_few(gate.versions.old.clusters)]
    remarks = []
    for name, tally in gate.rates.items():
        what = _WORDS.get(name, name.replace("accuracy", "clean accuracy"))
        worst = -tally.interval[0]
        breach, doubt = too_much(f"{what} fell", -(tally.change or 0), worst, gate.tolerance, cure)
        breaches.append(breach)
        doubts.append(doubt)
        if doubt:
            remarks.append(f"That data does not rule out that {what} fell by {100 * worst:.2f} points.")
    lost = lost_classes(gate)
    caveat = f"On DATA, {lost}. Give more inputs of that in DATA." if lost else ""
    low, high = gate.versions.accuracy.interval
    breach = next(filter(None, breaches), "")
    if is_for_a_pool:
        return Cost(-high, -low, breach, caveat, " ".join(remarks))
    if most_changed <= gate.tolerance and not gate.costs:
        bound = f"At most {most_changed:.1%} of the pool's answers change, so its accuracy falls by no more."
        return Cost(-high, -low, breach, caveat, bound)
    return Cost(-high, -low, breach, caveat or next(filter(None, doubts), ""))


def unmeasured(reason: str) -> Cost:
    """Of a repair that is rejected before it starts."""
    return Cost(0, 1, reason)


def absence(absent: list[str], where: str) -> str:
    """Training wears away a class that it has no input of."""
    cure = f"Add some to {where}, or accept that with --allow-absent."
    return f"it has no input of {first_few(absent, 5)}, which training could lose unseen. {cure}"
