"""The objects that a new detector gains and loses; or, without labels, the boxes that differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.gate import Gate
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import InRun, Opens, Section
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.stats.clusters import Clusters
from sorespot.features.diff.comparison import Details
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.answers import EXPORT
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.likeness import SAME_IOU, SAME_SCORE, Likeness
from sorespot.tasks.detection.prelabels import labelling_files
from sorespot.tasks.detection.scorecard import BoxScorecard
from sorespot.tasks.whole_photos.copies import to_copy

_HEADER = ["id", "outcome", "label", "old_score", "new_score", "x", "y", "width", "height"]
_MEANINGS = ("an object that is gained", "the old model's box", "the new model's box", "an object that is lost")


@dataclass(frozen=True)
class BoxChanges:
    marks: pictures.Marks
    changed: Mapping[str, np.ndarray]
    """Places among the marks, by outcome."""
    scores: np.ndarray
    """(marks, 2): the old model's and the new one's. NaN where it has no box."""
    summary: Mapping[str, Any]
    figures: Sequence[tuple[str | Opens, str]]
    notes: Sequence[str]


def _marks_of_objects(old: BoxScorecard, new: BoxScorecard, places: np.ndarray) -> pictures.Marks:
    """The objects at `places`, toned as gained or lost, and then each model's boxes."""
    old_boxes, new_boxes = (card.matched.found[card.matched.shown(card.threshold)] for card in (old, new))
    object_tones = np.where(new.matches.right[places], pictures.LABEL, pictures.MISSED)
    box_tones = np.repeat([pictures.ANSWER, pictures.FALSE], [len(old_boxes), len(new_boxes)])
    boxes = Boxes.joined([old.matched.objects[places], old_boxes, new_boxes])
    return pictures.Marks(old.source, old.class_names, boxes, np.append(object_tones, box_tones), _MEANINGS)


def _mean_precisions(card: BoxScorecard) -> dict[str, float]:
    each_photo_once = [np.ones(len(card), int)]
    return {name: float(card.drawn(name, None, each_photo_once)[0]) for name in ("map50", "map")}


def of_objects(old: BoxScorecard, new: BoxScorecard) -> BoxChanges:
    """The labelled objects that only one of the models finds, those whose score moved most first."""
    found_at = np.column_stack([old.matched.found_at, new.matched.found_at])
    places = np.flatnonzero((old.matches.right != new.matches.right) & old.matches.answered)
    swing = np.abs(np.diff(found_at[places].clip(0))[:, 0])
    places = places[np.argsort(-swing, kind="stable")]
    is_gained = new.matches.right[places]
    changed = {"lost": np.flatnonzero(~is_gained), "gained": np.flatnonzero(is_gained)}
    scores = np.where(np.isinf(found_at), np.nan, found_at)[places]

    summary = {"old": _mean_precisions(old), "new": _mean_precisions(new)}
    both = " → ".join(f"{own['map50']:.1%}" for own in summary.values())
    figures: list[tuple[str | Opens, str]] = [(both, f"mAP50, on {count(len(old.matched.objects), 'object')}")]
    figures += [(Opens(f"{len(at):,}", {"outcome": outcome}), f"objects {outcome}") for outcome, at in changed.items()]
    counts = f"{count(len(changed['lost']), 'object')} lost, and {len(changed['gained']):,} gained"
    thresholds = " and ".join(dict.fromkeys(f"{card.threshold:g}" for card in (old, new)))
    note = f"At a threshold of {thresholds}: {counts}."
    return BoxChanges(_marks_of_objects(old, new, places), changed, scores, summary, figures, [note])


def _differing_boxes(likeness: Likeness, is_old: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Among the old model's boxes and then the new one's: the places of each outcome, and each box's two scores."""
    old, new = likeness.boxes
    old_shift, new_shift = likeness.shift
    is_alone = np.concatenate(likeness.iou) == 0
    is_lost = is_alone & is_old
    is_gained = is_alone & ~is_old
    before = np.where(is_gained, np.nan, np.append(old.score, new.score - new_shift))
    after = np.where(is_lost, np.nan, np.append(old.score + old_shift, new.score))
    is_listed_twice = ~is_old & (before >= likeness.thresholds[0])  # its partner is among the old boxes
    is_changed = np.concatenate(likeness.differs) & ~is_alone & ~is_listed_twice
    order = np.argsort(-np.abs(np.concatenate(likeness.shift)), kind="stable")
    outcomes = {"lost": is_lost, "gained": is_gained, "changed": is_changed}
    return {outcome: order[chosen[order]] for outcome, chosen in outcomes.items()}, np.column_stack([before, after])


def of_likeness(likeness: Likeness, photos: Photos, names: Sequence[str], clusters: Clusters) -> BoxChanges:
    """The boxes on which two models differ, where no labels say which is right."""
    old, new = likeness.boxes
    is_old = np.arange(len(old) + len(new)) < len(old)
    changed, scores = _differing_boxes(likeness, is_old)
    tones = np.where(is_old, pictures.ANSWER, pictures.FALSE)
    marks = pictures.Marks(photos, names, Boxes.joined([old, new]), tones, ("", *_MEANINGS[1:3]))

    share = likeness.share(clusters).value
    figures = [(f"{np.nan_to_num(share):.1%}", "of the boxes differ")]
    iou = shift = np.nan
    is_paired = likeness.iou[0] > 0
    if is_paired.any():
        iou = float(np.median(likeness.iou[0][is_paired]))
        shift = float(np.median(likeness.shift[0][is_paired]))
        figures += [(f"{iou:.3f}", "median IoU of matching boxes"), (f"{shift:+.3f}", "median change of score")]
    summary = {
        "differing_boxes": share,
        "disagreements": len(likeness.photos),
        "median_iou": iou,
        "median_score_shift": shift,
        "old": {},
        "new": {},
    }
    note = (
        f"Two boxes count as the same if their IoU is at least {SAME_IOU} and their scores differ by at most "
        f"{SAME_SCORE}. Only boxes that score {likeness.thresholds[0]:g} or more are compared."
    )
    return BoxChanges(marks, changed, scores, summary, figures, [note])


@dataclass
class BoxDetails(Details):
    changes: BoxChanges
    clusters: Clusters
    asked: np.ndarray

    OUTCOMES: ClassVar = ("gained", "lost")
    LABELLING: ClassVar = "label the photos in label-studio/, and save the export there"

    def __post_init__(self) -> None:
        self._marks = self.changes.marks
        self._photos = self._marks.photos
        self._copied = to_copy(self._photos, self.asked)

    def labels_to_give(self, given: list[str]) -> list[str | InRun]:
        return [*given, InRun(EXPORT)]

    def summary(self) -> dict[str, Any]:
        return {"inputs": len(self._photos), "clusters": self.clusters.count, **self.changes.summary}

    def notes(self) -> list[str]:
        return list(self.changes.notes)

    def advice(self, gate: Gate) -> Iterator[str]:
        if len(self.asked):
            yield f"Labels for a sample of {count(len(self.asked), 'photo')} may decide. Answer from the top."
        elif not self._photos.truth:
            yield "More photos with objects, or a larger --tolerance, would decide."
        else:
            yield from super().advice(gate)

    def figures(self) -> Sequence[tuple[str | Opens, str]]:
        return self.changes.figures

    def _line(self, outcome: str, at: int) -> list[object]:
        boxes = self._marks.boxes
        scores = ["" if np.isnan(score) else score for score in self.changes.scores[at].tolist()]
        name = self._marks.names[boxes.label[at]]
        return [self._photos.ids[boxes.photo[at]], outcome, name, *scores, *boxes.xywh[at].round(2).tolist()]

    def files(self) -> Files:
        lines = (self._line(outcome, at) for outcome, places in self.changes.changed.items() for at in places.tolist())
        yield "changes.csv", csv_bytes(_HEADER, lines)
        if len(self.asked):
            ids = (self._photos.ids[row] for row in self.asked.tolist())
            yield "selection.csv", csv_bytes(["rank", "id"], enumerate(ids, 1))
            # Either model's boxes would sway the labels.
            yield from labelling_files(self._photos, self.asked, self._copied, Boxes.joined([]), self._marks.names)

    def gallery(self) -> Gallery:
        changed = self.changes.changed
        scores = self.changes.scores
        places = np.concatenate(list(changed.values()))
        boxes = self._marks.boxes
        columns = {
            "outcome": np.repeat(list(changed), list(map(len, changed.values()))),
            "label": np.array(self._marks.names)[boxes.label[places]],
            "old": scores[places, 0],
            "new": scores[places, 1],
        }
        return Gallery(self._photos, boxes.photo[places], columns, overlay=self._marks.overlay("changes", places))

    def _caption(self, at: int) -> str:
        old, new = ("no match" if np.isnan(score) else f"{score:.2f}" for score in self.changes.scores[at])
        return f"{self._marks.names[self._marks.boxes.label[at]]}: {old} → {new}"

    def sections(self, by_class: list[Section]) -> list[Section]:
        text = "Below each: the old score → the new one. A box that overlaps too little is no match. "
        text += f"{pictures.legend(self._marks.meanings)}"
        pictured = [
            Section(
                outcome.capitalize(),
                text,
                tiles=partial(self._marks.tiles, places, self._caption),
                shows=Opens(f"See all {len(places):,}", {"outcome": outcome}),
            )
            for outcome, places in self.changes.changed.items()
            if len(places)
        ]
        return [*pictured, *by_class]
