"""What the photos show without a model: their measured properties, and which are repeats."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sorespot.core import notices, store
from sorespot.core.data import Source
from sorespot.core.matches import laid_out
from sorespot.core.neural.repeats import Looks
from sorespot.core.passes import ChunkRunner, joined
from sorespot.core.stats.clusters import Clusters
from sorespot.core.store import Records
from sorespot.tasks.whole_photos.source import WholePhotos

_AT_ONCE = 256
_CHUNK = 4096  # photos in one cached piece of work
_MOST_SAMPLED = 2000
_FROM_THE_FILE = 2
"""The last properties: its size and its shape."""


def _measured(model: object, photos: Source, rows: np.ndarray) -> Records:
    medium = photos.medium
    parts: list[Records] = [{"row": rows[:0]}]
    for batch in photos.batches(rows, _AT_ONCE):
        values = torch.stack(list(medium.measured(batch.x, batch.lengths, None).values()), 1)
        parts.append({"row": batch.rows, "values": values.numpy(), "sketch": medium.sketch(batch.x).numpy()})
    return joined(parts)


def _repeats(records: Records, photos: int) -> np.ndarray:
    notices.skip("repeated shots", "only near copies were sought. Name a video or a scene with --cluster")
    numbers = photos + np.arange(photos)
    if len(records["row"]):
        properties = records["values"][:, :-_FROM_THE_FILE]
        seen = torch.from_numpy(np.hstack([records["sketch"], properties]))
        looks = Looks(seen[:: 1 + len(seen) // _MOST_SAMPLED], 0, properties.shape[1])
        numbers[records["row"]] = looks.repeats(looks(seen))
    return numbers


def _by_file_name(numbers: np.ndarray, photos: WholePhotos) -> Clusters:
    """Numbered in the order of their files, so that a resampling draws the same photos however a format lists them."""
    order = np.argsort([photos.file(row).name for row in range(len(photos))], kind="stable")
    distinct, first = np.unique(numbers[order], return_index=True)
    return Clusters(first[np.searchsorted(distinct, numbers)])


def worth_of_photos(clusters: Clusters) -> np.ndarray:
    """As evidence. The shots of one scene share the worth of one."""
    return np.asarray(1 / np.bincount(clusters.dense)[clusters.dense])


@dataclass(frozen=True)
class PhotoTraits:
    properties: np.ndarray
    """(photos, the medium's properties). NaN for a photo that cannot be read."""
    clusters: Clusters
    sketches: np.ndarray
    """(photos, values): their coarse layout, or NaN."""

    @classmethod
    def of(cls, runner: ChunkRunner[Any], photos: WholePhotos, cluster: str | None) -> "PhotoTraits":
        key = store.fingerprint(photos.fingerprint) if runner.cached else None
        records = joined(list(runner.chunks(photos, _measured, "measuring photos", photos.readable, _CHUNK, key)))
        properties = np.full((len(photos), len(photos.medium.properties)), np.nan)
        properties[records["row"]] = records.get("values", np.nan)
        sides = np.where(photos.sizes > 0, photos.sizes, np.nan)
        properties[:, -_FROM_THE_FILE:] = np.column_stack([sides.min(1), sides.max(1) / sides.min(1)])
        rows = np.arange(len(photos))
        given = photos.given_clusters(rows, cluster, rows)
        numbers = _repeats(records, len(photos)) if given is None else given.numbers
        sketches = laid_out(records, "sketch", rows) if "sketch" in records else np.full((len(photos), 1), np.nan)
        return cls(properties, _by_file_name(numbers, photos), sketches)
