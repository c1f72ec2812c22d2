"""Why the model answered an input as it did: the labelled inputs that it sees alike, and where it looks."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.labelled import Labelled
from sorespot.core.medium import Preview
from sorespot.core.neural.excitable import has_shapley, heat_maps
from sorespot.core.neural.neighbours import compact
from sorespot.core.passes import Outputs, Runner
from sorespot.core.runs.report.gallery import Why, thumbnails
from sorespot.core.stats.clusters import Clusters

MOST_EXPLAINED, _FEWEST_EXPLAINED = 48, 6
_SECONDS = 1.5  # for the heat maps, and again for embeddings that are not cached
_PASSES_EACH = 12
_NEIGHBOURS, _SIDE = 4, 128
_MOST_COMPARED, _FEWEST_COMPARED = 5000, 200


def _embedding(seen: Outputs) -> dict[str, Tensor]:
    return {"point": compact(seen.values.sign() * seen.values.abs().sqrt())}


def _neighbours(
    runner: Runner, source: Source, rows: np.ndarray, known: Labelled, cluster_of: np.ndarray | None
) -> Iterator[tuple[int, list[tuple[str, Preview]]]]:
    subject, viewing = runner.subject, runner.viewing
    size = _MOST_COMPARED
    if not viewing.table(known.source).keeps_profiles(viewing.subject, known.source):
        size = min(size, max(_FEWEST_COMPARED, subject.budget.passes(_SECONDS)))
    pairs = (source, rows), (known.source, runner.sample(known.source, size, "neighbours", known.rows))
    asked, among = (viewing.measure(one, _embedding, "neighbours", some, column="embedding") for one, some in pairs)
    cosines = asked["point"] @ among["point"].T
    if cluster_of is not None:
        cosines[cluster_of[asked["row"], None] == cluster_of[among["row"]]] = -np.inf
    for row, near in zip(asked["row"].tolist(), cosines):
        nearest = among["row"][[at for at in np.argsort(-near)[:_NEIGHBOURS] if np.isfinite(near[at])]]
        shown = zip(known.y[nearest], thumbnails(known.source, nearest, _SIDE))
        yield row, [(subject.classes.name(label), preview) for label, preview in shown if preview]


def _heat(runner: Runner, source: Source, rows: np.ndarray) -> Iterator[tuple[int, Preview | None]]:
    batch = source.read(rows)
    maps = heat_maps(runner.subject, batch.x).cpu()
    for row, x, heat, length in zip(batch.rows.tolist(), batch.x, maps, batch.lengths.tolist()):
        yield row, source.medium.highlighted(x, heat, length) if heat.any() else None


def reasons(
    runner: Runner, source: Source, leading: np.ndarray, known: Labelled | None, clusters: Clusters | None = None
) -> dict[int, Why]:
    """For as many of the `leading` rows as the model's size allows.

    Where the `known` inputs are of the same source, `clusters` has all its rows, and a row's own are passed over.
    """
    subject = runner.subject
    if source.inputs is not source or not len(leading):  # a trial has no one input to explain
        return {}
    affordable = max(_FEWEST_EXPLAINED, subject.budget.passes(_SECONDS) // _PASSES_EACH)
    rows, near, heat = np.sort(leading[:MOST_EXPLAINED]), {}, {}
    with torch.inference_mode(False):
        if known and len(known.rows) and subject.has_embedding:
            near = dict(_neighbours(runner.local, source, rows, known, clusters.numbers if clusters else None))
        if has_shapley(subject):
            heat = dict(_heat(runner, source, np.sort(leading[: min(MOST_EXPLAINED, affordable)])))
    return {row: Why(near.get(row, ()), heat.get(row)) for row in rows.tolist() if near.get(row) or heat.get(row)}
