"""What the photos show without a model: their measured properties, and which are repeats."""

from dataclasses import dataclass

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.neural.repeats import Looks
from sorespot.core.stats.clusters import Clusters
from sorespot.tasks.detection.data import Photos

_AT_ONCE = 256
_MOST_SAMPLED = 2000
_FROM_THE_FILE = 2
"""The last properties: its size and its shape."""


@dataclass(frozen=True)
class PhotoLooks:
    properties: np.ndarray
    """(photos, the medium's properties). NaN for a photo that cannot be read."""
    clusters: Clusters

    @classmethod
    def of(cls, photos: Photos, cluster: str | None) -> "PhotoLooks":
        source, numbers = photos.source, len(photos) + np.arange(len(photos))
        medium, rows, profiles = source.medium, [], []
        properties = np.full((len(photos), len(medium.properties)), np.nan)
        for batch in notices.track(source.batches(photos.readable, _AT_ONCE), "measuring photos"):
            values = torch.stack(list(medium.measured(batch.x, batch.lengths, None).values()), 1)
            properties[batch.rows] = values.numpy()
            rows.append(batch.rows)
            profiles.append(torch.cat([medium.sketch(batch.x), values[:, :-_FROM_THE_FILE]], 1))
        sides = np.where(photos.sizes > 0, photos.sizes, np.nan)
        properties[:, -_FROM_THE_FILE:] = np.column_stack([sides.min(1), sides.max(1) / sides.min(1)])
        if cluster:
            return cls(properties, Clusters(source.grouped(cluster, np.arange(len(photos)))))
        if rows:
            seen = torch.cat(profiles)
            looks = Looks(seen[:: 1 + len(seen) // _MOST_SAMPLED], 0, len(medium.properties) - _FROM_THE_FILE)
            numbers[np.concatenate(rows)] = looks.repeats(looks(seen))
        notices.skip("repeated shots", "only near copies were sought. Name a video or a scene with --cluster")
        return cls(properties, Clusters(numbers))
