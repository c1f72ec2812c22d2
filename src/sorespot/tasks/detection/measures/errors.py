"""The kinds of error of TIDE (Bolya and others, 2020), and the AP50 that curing each one gains."""

from dataclasses import dataclass, replace

import numpy as np

from sorespot.tasks.detection.boxes import pairs_of
from sorespot.tasks.detection.measures.matching import BACKGROUND_IOU, IOUS, Matched
from sorespot.tasks.detection.measures.precision import average_precisions

MEANINGS = {
    "correct": "on an object of its class",
    "wrong_class": "on an object of another class",
    "misplaced": "near an object of its class, with an IoU under 0.5",
    "both": "near an object of another class",
    "duplicate": "on an object that a surer box has taken",
    "background": "near no object",
    "missed": "an object that no box has taken",
}
OUTCOMES = tuple(MEANINGS)
CORRECT, WRONG_CLASS, MISPLACED, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(OUTCOMES))


@dataclass(frozen=True)
class Outcomes:
    """For each found box."""

    matched: Matched
    kind: np.ndarray
    about: np.ndarray
    """The object that it is on or near, or -1."""
    iou: np.ndarray

    @classmethod
    def of(cls, matched: Matched) -> "Outcomes":
        found = matched.found
        objects = matched.objects
        pairs = pairs_of(found, objects, BACKGROUND_IOU)
        is_alike = found.label[pairs.one] == objects.label[pairs.other]
        (own, own_iou), (other, other_iou) = (pairs.where(side).best(len(found)) for side in (is_alike, ~is_alike))
        tests = [matched.hits[0], (own >= 0) & (own_iou <= IOUS[0]), other_iou >= IOUS[0], own >= 0, other >= 0]
        kind = np.select(tests, [CORRECT, MISPLACED, WRONG_CLASS, DUPLICATE, BOTH], BACKGROUND)
        about = np.select(tests, [matched.partner, own, other, own, other], -1)
        return cls(matched, kind, about, np.select(tests, [own_iou, own_iou, other_iou, own_iou, other_iou], 0))

    def _cured(self, kind: int) -> Matched:
        matched = self.matched
        is_mendable = np.isin(self.kind, [WRONG_CLASS, MISPLACED])
        is_open = np.append(np.isinf(matched.found_at), False)
        menders = np.flatnonzero(is_mendable & is_open[self.about])
        if kind == MISSED:
            is_open[self.about[menders]] = False
            return replace(matched, objects=matched.objects[~is_open[:-1]])
        # Of the boxes that could be mended to take one object, the surest does. Other false boxes of the kind vanish.
        menders = menders[np.unique(self.about[menders], return_index=True)[1]]
        menders = menders[self.kind[menders] == kind]
        hits = matched.hits[:1].copy()
        ignored = matched.ignored[:1] | (self.kind == kind)
        labels = matched.found.label.copy()
        hits[0, menders] = True
        ignored[0, menders] = False
        labels[menders] = matched.objects.label[self.about[menders]]
        return replace(matched, found=replace(matched.found, label=labels), hits=hits, ignored=ignored)

    def lost_to(self) -> dict[str, float]:
        """As in TIDE, a class with boxes and no objects counts with an AP of 0, and a photo has 100 boxes."""
        if len((capped := self.matched.capped()).found) < len(self.matched.found):
            return Outcomes.of(capped).lost_to()

        def mean(matched: Matched) -> float:
            counted = np.union1d(matched.objects.label, matched.found.label[~matched.ignored[0]])
            return float(np.nansum(average_precisions(matched, 1)) / max(1, len(counted)))

        before = mean(self.matched)
        return {
            name: max(0.0, mean(self._cured(kind)) - before) for kind, name in enumerate(OUTCOMES) if kind != CORRECT
        }
