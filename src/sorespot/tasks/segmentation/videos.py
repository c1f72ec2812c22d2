"""Which pictures count as one draw: copies, and frames of one stretch of video."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.passes import ChunkRunner
from sorespot.core.stats.clusters import Clusters
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.whole_photos.traits import PhotoTraits

_FEWEST_FRAMES = 10
_FOOTAGE = 0.3  # how much more alike neighbours by name must be than any two pictures, as a correlation
_SAME_SCENE = 0.2  # the correlation with a stretch's first frame below which a new stretch starts


def _in_order_of_name(ids: Sequence[str]) -> np.ndarray:
    """Numbers in a name count as numbers."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), sample) for sample in ids]
    return np.argsort(keys, kind="stable")


def stretches(sketches: np.ndarray) -> np.ndarray | None:
    """For pictures in order: the first of each one's stretch. None where they do not look like footage."""
    if len(sketches) < _FEWEST_FRAMES:
        return None
    centred = sketches - sketches.mean(0)
    looks = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9)
    if (looks[1:] * looks[:-1]).sum(1).mean() - np.square(looks.mean(0)).sum() < _FOOTAGE:
        return None
    firsts = np.zeros(len(looks), int)
    for place in range(1, len(looks)):
        first = firsts[place - 1]
        firsts[place] = first if looks[place] @ looks[first] > _SAME_SCENE else place
    return firsts


def clusters_of(runner: ChunkRunner[Any], pictures: Pictures, column: str | None) -> Clusters:
    """For every picture: by the column, or else as they look."""
    rows = np.arange(len(pictures))
    if given := pictures.given_clusters(rows, column, rows):
        return given
    traits = PhotoTraits.of(runner, pictures, None)
    order = _in_order_of_name(pictures.ids)
    order = order[np.isfinite(traits.sketches[order, 0])]
    if (firsts := stretches(traits.sketches[order])) is None:
        return traits.clusters
    notices.forget("repeated shots")
    notices.skip(
        "videos",
        f"the pictures look like frames, and were cut into {len(set(firsts)):,} stretches where the scene changes. "
        "Another video may differ more than those do. Name each frame's video with --cluster",
    )
    numbers = rows.copy()
    numbers[order] = order[firsts]
    first_copy = np.unique(traits.clusters.dense, return_index=True)[1][traits.clusters.dense]
    return Clusters(numbers[first_copy])
