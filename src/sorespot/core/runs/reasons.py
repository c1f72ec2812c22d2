"""Why the model answered an input as it did: the labelled inputs that it sees alike, and where it looks."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.data.labelled import Labelled
from sorespot.core.medium import Preview
from sorespot.core.neural.excitable import has_shapley, heat_maps
from sorespot.core.neural.neighbours import compact
from sorespot.core.passes import Outputs, Runner
from sorespot.core.runs.report.gallery import Why, thumbnails
from sorespot.core.stats.clusters import Clusters

MOST_EXPLAINED = 48
_FEWEST_EXPLAINED = 6
_SECONDS = 1.5  # for the heat maps, and again for embeddings that are not cached
_AT_ONCE = 512
_PASSES_EACH = 12
_NEIGHBOURS = 4
_SIDE = 128
_MOST_COMPARED = 5000
_FEWEST_COMPARED = 200


def _embedding(seen: Outputs) -> dict[str, Tensor]:
    return {"point": compact(seen.values.sign() * seen.values.abs().sqrt())}


def _nearest(
    runner: Runner, source: Source, rows: np.ndarray, known: Labelled, cluster_of: np.ndarray | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Each of those rows, with the rows of the `known` inputs that are most like it."""
    viewing = runner.viewing
    size = _MOST_COMPARED
    if not viewing.table(known.source).keeps_profiles(viewing.subject, known.source):
        size = min(size, max(_FEWEST_COMPARED, runner.subject.budget.passes(_SECONDS)))
    pairs = (source, np.sort(rows[:size])), (known.source, runner.sample(known.source, size, "neighbours", known.rows))
    asked, among = (viewing.measure(one, _embedding, "neighbours", some, column="embedding") for one, some in pairs)
    points = torch.from_numpy(among["point"]).float()
    for start in range(0, len(asked["row"]), _AT_ONCE):
        part = asked["row"][start : start + _AT_ONCE]
        cosines = torch.from_numpy(asked["point"][start : start + _AT_ONCE]).float() @ points.T
        if cluster_of is not None:
            cosines[torch.from_numpy(cluster_of[part, None] == cluster_of[among["row"]])] = -torch.inf
        best, places = cosines.topk(min(_NEIGHBOURS, len(points)), 1)
        for row, own, is_other in zip(part.tolist(), places.numpy(), best.isfinite().numpy()):
            yield row, among["row"][own[is_other]]


def _neighbours(
    runner: Runner, source: Source, rows: np.ndarray, known: Labelled, cluster_of: np.ndarray | None
) -> Iterator[tuple[int, list[tuple[str, Preview]]]]:
    for row, nearest in _nearest(runner, source, rows, known, cluster_of):
        shown = zip(known.y[nearest], thumbnails(known.source, nearest, _SIDE))
        yield row, [(runner.subject.classes.name(label), preview) for label, preview in shown if preview]


def neighbours_among(
    runner: Runner, source: Source, leading: np.ndarray, known: Labelled, clusters: Clusters, pictured: np.ndarray
) -> dict[int, list[int]]:
    """For the rows past those that `reasons` explains. Their neighbours are rows whose pictures the viewer has."""
    rows = leading[MOST_EXPLAINED:][np.isin(leading[MOST_EXPLAINED:], pictured)]
    y = np.full_like(known.y, UNLABELLED)
    y[pictured] = known.y[pictured]
    among = Labelled(source, y)
    is_of_pairs = source.inputs is not source
    if is_of_pairs or not (len(rows) and len(among.rows) and runner.subject.has_embedding):
        return {}
    with torch.inference_mode(False):
        return {row: near.tolist() for row, near in _nearest(runner.local, source, rows, among, clusters.numbers)}


def _heat(runner: Runner, source: Source, rows: np.ndarray) -> Iterator[tuple[int, Preview | None]]:
    batch = source.read(rows)
    maps = heat_maps(runner.subject, batch.x).cpu()
    for row, x, heat, length in zip(batch.rows.tolist(), batch.x, maps, batch.lengths.tolist()):
        yield row, source.medium.highlighted(x, heat, length) if heat.any() else None


def reasons(
    runner: Runner, source: Source, leading: np.ndarray, known: Labelled | None, clusters: Clusters | None = None
) -> dict[int, Why]:
    """For as many of the `leading` rows as the model's size allows.

    Give `clusters` where the `known` inputs are of the same source. No row then gets a neighbour from its own cluster.
    """
    subject = runner.subject
    if source.inputs is not source or not len(leading):  # a trial has no one input to explain
        return {}
    affordable = max(_FEWEST_EXPLAINED, subject.budget.passes(_SECONDS) // _PASSES_EACH)
    rows = np.sort(leading[:MOST_EXPLAINED])
    near = {}
    heat = {}
    with torch.inference_mode(False):
        if known and len(known.rows) and subject.has_embedding:
            near = dict(_neighbours(runner.local, source, rows, known, clusters.numbers if clusters else None))
        if has_shapley(subject):
            heat = dict(_heat(runner, source, np.sort(leading[: min(MOST_EXPLAINED, affordable)])))
    return {row: Why(near.get(row, ()), heat.get(row)) for row in rows.tolist() if near.get(row) or heat.get(row)}
