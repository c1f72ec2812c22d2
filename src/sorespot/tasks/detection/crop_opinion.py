"""An encoder's opinion on doubtful boxes: whether each one's crop shows the class that the detector says."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import log_expit, logit
from scipy.stats import chi2
from torch import Tensor

from sorespot.core.encoders import Reader
from sorespot.core.neural.logistic import logistic_near
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.crops import Crops

_DOUBTFUL = 0.15  # a box's chance is at least this far from 0 and from 1
_NO_CLASS = "a photo."  # a rival of every class, so that a lone one has odds too
_SUREST = 8.0  # log-odds
_UNSHRUNK = 10  # the scale of the columns that a ridge should leave alone
_PENALTY = 2.0  # the precision of the prior on the opinion's weight
_LEAST_SPREAD = 1e-2  # so that odds which hardly vary are not blown up
_BY_LUCK = 0.01  # the chance that a useless opinion is given any weight


def is_doubtful(chance: np.ndarray) -> np.ndarray:
    return np.asarray(np.minimum(chance, 1 - chance) >= _DOUBTFUL)


@dataclass
class CropReader:
    reader: Reader
    names: Sequence[str]
    crops: Sequence[Crops]
    """Of sets of photos, whose numbers run on from one set to the next."""

    @cached_property
    def _texts(self) -> Tensor:
        return torch.cat([self.reader.read_classes(self.names), self.reader.read([_NO_CLASS])])

    def odds(self, boxes: Boxes) -> np.ndarray:
        """For each box: its class's log-odds against the others, by its crop. NaN where the photo cannot be read."""
        odds = np.full(len(boxes), np.nan)
        first = 0
        for crops in self.crops:
            places = np.flatnonzero((first <= boxes.photo) & (boxes.photo < first + len(crops.photos)))
            rows = crops.rows_of(boxes.photo[places] - first, boxes.xywh[places])
            seen = self.reader.embedded(crops, rows, "crops")
            if (is_read := np.isin(rows, seen.rows)).any():
                embeddings = seen.values[np.searchsorted(seen.rows, rows[is_read])]
                odds[places[is_read]] = self._of_own_class(embeddings, boxes.label[places[is_read]])
            first += len(crops.photos)
        return odds

    def _of_own_class(self, embeddings: Tensor, labels: np.ndarray) -> np.ndarray:
        logits = embeddings @ self._texts.T
        places = torch.from_numpy(labels)[:, None]
        own = logits.gather(1, places)[:, 0]
        odds = own - logits.scatter(1, places, -torch.inf).logsumexp(1)
        return odds.clamp(-_SUREST, _SUREST).numpy()


def _log_likelihood(odds: np.ndarray, is_right: np.ndarray) -> float:
    return float(log_expit(np.where(is_right, odds, -odds)).sum())


@dataclass(frozen=True)
class CropOpinion:
    """A further step of the box model. It weighs how far a crop's odds are from the usual for its class and chance.

    An encoder is slow to name some classes at all, and that must not count against each of their boxes.
    """

    classes: np.ndarray
    usual: np.ndarray
    """The regression of the crops' odds on `_design`."""
    weight: float

    @staticmethod
    def _design(classes: np.ndarray, labels: np.ndarray, chance: np.ndarray) -> np.ndarray:
        shared = _UNSHRUNK * np.column_stack([np.ones(len(chance)), logit(chance)])
        return np.hstack([shared, labels[:, None] == classes])

    @classmethod
    def fitted(
        cls, odds: np.ndarray, labels: np.ndarray, chance: np.ndarray, is_right: np.ndarray
    ) -> "CropOpinion | None":
        """The opinion that these labelled boxes support. None unless a likelihood-ratio test shows that it helps."""
        is_read = np.isfinite(odds)
        if not is_read.any():
            return None
        odds, labels, chance, is_right = (column[is_read] for column in (odds, labels, chance, is_right))
        classes = np.unique(labels)
        design = cls._design(classes, labels, chance)
        usual = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ odds)
        surprise = odds - design @ usual
        spread = surprise.std() + _LEAST_SPREAD
        before = logit(chance)
        weight = logistic_near(np.zeros(1), surprise[:, None] / spread, is_right, _PENALTY, before)[0] / spread
        gain = _log_likelihood(before + weight * surprise, is_right) - _log_likelihood(before, is_right)
        return cls(classes, usual, weight) if chi2.sf(2 * gain, 1) < _BY_LUCK else None

    def shifts(self, odds: np.ndarray, labels: np.ndarray, chance: np.ndarray) -> np.ndarray:
        """How far the opinion moves each box's log odds of being right."""
        surprise = odds - self._design(self.classes, labels, chance) @ self.usual
        return np.asarray(self.weight * np.nan_to_num(surprise))
