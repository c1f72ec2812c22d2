"""The reports of `neurons` and `coverage`."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial

from sorespot.core.data.tables import csv_bytes
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import Bar, Next, Report, Section, Table
from sorespot.features.neurons.favourites import Favourites

PICTURED = 8
_SHOWN = 30
_SCORES = {
    "sensitive": "how far each moves, on average, when an input is mutated",
    "excitable": "each one's mean share of the rise in loss under a mild mutation",
}
_CRITERIA = {
    "excitable": "neurons that some input excites, by Shapley value",
    "nc": "neurons that some input switches on",
    "kmnc": "sections of the neurons' reference ranges that are reached",
    "nbc": "ends of the reference ranges that are passed",
    "snac": "upper ends of the reference ranges that are passed",
    "tknc": "neurons that lead their layer for some input",
}


@dataclass(frozen=True)
class Neuron:
    layer: str
    neuron: int
    score: float


def neurons_files(ranked: Sequence[Neuron]) -> Files:
    return [("neurons.csv", csv_bytes(["layer", "neuron", "score"], map(astuple, ranked)))]


def neurons_report(kind: str, ranked: Sequence[Neuron], favourites: Favourites, step: Next) -> Report:
    top = ranked[0]
    rows = [[n.layer, n.neuron, Bar(max(0, n.score / (top.score or 1)), f"{n.score:.3g}")] for n in ranked[:_SHOWN]]
    table = Table(["Layer", "Neuron", "Score"], rows)
    pictured = [
        Section(
            f"Neuron {one.neuron} of layer {one.layer}", "What raises it most.", tiles=partial(favourites.tiles, at)
        )
        for at, one in enumerate(ranked[:PICTURED])
    ]
    return Report(
        f"The most {kind} of {len(ranked):,} neurons is number {top.neuron} of layer {top.layer}.",
        notes=[f"Measured on {len(favourites.survey.rows):,} inputs."],
        sections=[*pictured, Section(f"The most {kind} neurons", f"The score is {_SCORES[kind]}.", table=table)],
        next=step,
    )


def coverage_report(covered: Mapping[str, float], inputs: int, step: Next) -> Report:
    table = Table(["Criterion", "Covered", "Of"], [[name, Bar(v), _CRITERIA[name]] for name, v in covered.items()])
    first, share = next(iter(covered.items()))
    caveat = "It compares sets of tests; it does not show that a model is right."
    return Report(
        f"{inputs:,} inputs cover {share:.1%} of the neurons, by the {first} criterion.",
        notes=[f"  {name:10} {value:6.1%}" for name, value in covered.items()],
        sections=[Section("Coverage", caveat, table=table)],
        next=step,
    )
