"""A detector's scorecard from boxes in memory, with no model and no photos."""

from types import SimpleNamespace

import numpy as np

from sorespot.core.stats.clusters import Clusters
from sorespot.tasks.detection.scorecard import BoxScorecard
from sorespot.tasks.whole_photos.traits import PhotoTraits


def scorecard_of(matched, photos, clusters=None):
    seen = SimpleNamespace(
        names=range(matched.classes),
        answered=np.ones(photos, bool),
        runner=SimpleNamespace(seed=0),
        detector=SimpleNamespace(earlier=None),
    )
    traits = PhotoTraits(None, clusters or Clusters.independent(photos), None)
    return BoxScorecard(seen, traits, matched, 0.5, np.arange(photos))
