"""Two detectors on the same photos: by all the labels, by a sample of them, or else by how far their boxes differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sorespot.core import notices
from sorespot.core.chance import Misfit
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.gate import Gate, Versions
from sorespot.core.matches import Matches
from sorespot.core.runs.options import amount, cluster_column
from sorespot.core.stats.clusters import CHANCE, Clusters
from sorespot.core.stats.paired import mcnemar
from sorespot.core.stats.resampling import Estimated
from sorespot.features.diff.comparison import Comparison, Details, Request
from sorespot.features.diff.verdict import points_of
from sorespot.features.evaluate import Measure
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.change_report import BoxDetails, of_likeness, of_objects
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.detections import Detections
from sorespot.tasks.detection.floors import above_the_old_floor, cost_of_the_new_floor
from sorespot.tasks.detection.gate import UNLISTED, BoxGate, silenced_classes
from sorespot.tasks.detection.likeness import Likeness
from sorespot.tasks.detection.measures.matching import USUAL_THRESHOLD, Matched
from sorespot.tasks.detection.models.detector import NO_OUTPUT, Runnable
from sorespot.tasks.detection.numbering import Numbering, class_names
from sorespot.tasks.detection.sample import PhotoSample
from sorespot.tasks.detection.scorecard import BoxScorecard, object_matches
from sorespot.tasks.detection.unfinished import unfinished_run
from sorespot.tasks.whole_photos.traits import PhotoTraits

_GATED = ("map50", "map", "f1")
"""AP misses a fall of all scores, and false boxes of a class without objects. F1 sees both."""
_USUALLY_ASKED = 200  # photos to label, without --budget
_FLOOD = 2  # times as many photos must gain unlisted boxes as lose them
_UNTOUCHED = 0.5  # the share of an export's bare last photos with a found box, above which nobody got to them


def _with_unlisted(both: Sequence[Detections], thresholds: Sequence[float]) -> list[Detections]:
    """Both models' boxes, with those of classes that the data lacks if NEW has a flood of them.

    Otherwise such boxes may be right, and are left out.
    """
    shown = [seen.unlisted[seen.unlisted.score >= threshold] for seen, threshold in zip(both, thresholds)]
    old, new = (np.bincount(boxes.photo, minlength=len(both[0].photos)) for boxes in shown)
    more = int((new > old).sum())
    fewer = int((new < old).sum())
    if more <= _FLOOD * fewer or mcnemar(more, fewer) > CHANCE:
        return list(both)
    notices.forget("boxes of other classes")
    notices.warn(
        f"NEW has {new.sum():,} boxes of classes that the data does not list, and OLD {old.sum():,}. "
        "They count as false."
    )
    names = [*both[0].names, UNLISTED]

    def joined(seen: Detections) -> Detections:
        further = replace(seen.unlisted, label=np.full(len(seen.unlisted), len(names) - 1))
        numbering = Numbering(names, seen.numbering.table)
        return replace(seen, numbering=numbering, found=Boxes.joined([seen.found, further]).ordered())

    return list(map(joined, both))


def _on_the_same_photos(old: Detections, new: Detections) -> Detections:
    """OLD's boxes, without the photos that NEW must read and cannot. Those are no error of NEW's."""
    if not isinstance(new.detector, Runnable):
        return old
    unread = [row for row, reason in old.photos.skipped.items() if reason != NO_OUTPUT]
    return replace(old, answered=old.answered & ~np.isin(np.arange(len(old.photos)), unread))


def _drop_untouched(seen: Detections) -> None:
    """Unlabel the photos that nobody got to, which some tools export as if they had no object."""
    photos = seen.photos
    rows = np.arange(len(photos))
    is_bare = ~np.isin(rows, photos.truth.photo if photos.truth else [])
    has_boxes = np.isin(rows, seen.found.photo[seen.found.score >= (seen.detector.threshold or USUAL_THRESHOLD)])
    for order in photos.labelling_orders:
        run = unfinished_run(order[photos.is_labelled[order]], is_bare)
        if len(run) and has_boxes[run].mean() > _UNTOUCHED:
            photos.unlabel(run)
            notices.skip(
                "the end of the export", f"its last {len(run):,} photos have no box, and count as not labelled yet"
            )


def _appended(matches: Matches, more: Matches) -> Matches:
    return Matches(
        np.append(matches.rows, more.rows),
        np.append(matches.truth, more.truth),
        np.append(matches.answer, more.answer),
        np.append(matches.confidence, more.confidence),
        Clusters(np.append(matches.clusters.numbers, more.clusters.numbers)),
    )


@dataclass(frozen=True)
class BoxComparison(Comparison):
    request: Request
    both: Sequence[Detections]
    thresholds: Sequence[float]
    traits: PhotoTraits
    old_matched: Matched | None
    """Where all the photos have labels."""

    NO_SLICES = "only `evaluate` seeks a detector's"

    @classmethod
    def settled(cls, request: Request) -> tuple[Detections, Matched | None]:
        photos = request.source
        assert isinstance(photos, Photos)
        names = class_names(photos, request.old.runner.subject, request.new.runner.subject)
        seen = Detections.of(request.old.runner, photos, names=names)
        _drop_untouched(seen)
        # A sample must be judged at the threshold that it was drawn at.
        matched = seen.matched() if photos.truth and photos.is_labelled.all() else None
        seen.settled_threshold(matched)
        return seen, matched

    @classmethod
    def compared(cls, request: Request, settled: tuple[Detections, Matched | None]) -> Self:
        old, matched = settled
        new = Detections.of(request.new.runner, old.photos, names=old.names)
        thresholds = [seen.settled_threshold(None) for seen in (old, new)]
        if matched:
            new = above_the_old_floor(old, matched, new, thresholds[1])
        both = _with_unlisted([_on_the_same_photos(old, new), new], thresholds)
        if len(both[0].names) > len(old.names):
            matched = matched and both[0].matched()
        request = replace(request, cluster=cluster_column(old.photos, request.cluster))
        return cls(request, both, thresholds, PhotoTraits.of(old.runner, old.photos, request.cluster), matched)

    @property
    def photos(self) -> Photos:
        return self.both[0].photos

    @property
    def clusters(self) -> Clusters:
        return self.traits.clusters

    @cached_property
    def _likeness(self) -> Likeness:
        answered = self.both[0].answered
        return Likeness.of([seen.found[answered[seen.found.photo]] for seen in self.both], self.thresholds)

    @cached_property
    def _sample(self) -> PhotoSample | None:
        """The photos that are to stand for all, or None where all have labels."""
        if self.old_matched:
            return None
        answered = np.flatnonzero(self.both[0].answered)
        return PhotoSample.of(self._likeness.photos, answered, self.photos.is_labelled, self.request.seed)

    @cached_property
    def _scorecards(self) -> list[BoxScorecard]:
        """OLD's and NEW's, or none where no labels can tell the two apart."""
        sample = self._sample
        photos = self.photos
        if sample and not (sample.has_differences and photos.truth):
            return []
        rows = np.flatnonzero(photos.is_labelled)
        matched = [self.old_matched or self.both[0].matched(), self.both[1].matched()]
        cards = [
            BoxScorecard(seen, self.traits, own, threshold, rows, sample.weights if sample else None)
            for seen, own, threshold in zip(self.both, matched, self.thresholds)
        ]
        return [card[sample.weights[rows] > 0] for card in cards] if sample else cards

    @cached_property
    def _versions(self) -> Versions:
        if not self._scorecards:
            old, new = self._likeness.matches(self.clusters)
        else:
            old, new = (card.matches for card in self._scorecards)
        if self._scorecards and (sample := self._sample):
            # A class's recall is of all photos. Where the models agree without labels, they are taken to be right.
            agreed = self._likeness.boxes[0]
            agreed = agreed[np.isin(agreed.photo, sample.in_proportion) & (sample.weights[agreed.photo] == 0)]
            assumed = object_matches(agreed, np.ones(len(agreed), bool), self.both[0].answered, self.clusters)
            old, new = (_appended(side, assumed) for side in (old, new))
        return Versions(old, new, np.zeros(len(old)), np.ones(len(old), bool))

    def misfits(self) -> tuple[Misfit | None, Misfit | None]:
        old, new = [card.misfit() for card in self._scorecards] or (None, None)
        return old, new

    def _charged(self, change: Estimated) -> Estimated:
        """The change, allowing for the photos that have no answer or no label.

        One without objects may still hide false boxes.
        """
        old, new = (seen.answered for seen in self.both)
        gaps = self._sample.gap_share if self._sample and self._scorecards else 0
        down, up = change.unseen
        down = min(down, -(~old).mean()) - gaps
        up = max(up, (~old & ~new).mean()) + gaps
        return replace(change, unseen=(down, up))

    def _if_never_run(self, measure: Measure, change: Estimated) -> Estimated:
        """The change, or that on the photos which both files mention if it is clearly worse.

        A file without a box on a photo may have found none, or never have seen it. NEW must pass either way.
        """
        old, new = self._scorecards
        is_mentioned = [seen.detector.mentions(self.photos)[old.rows] for seen in self.both]
        in_both = is_mentioned[0] & is_mentioned[1]
        if is_mentioned[0].all() or not in_both.any() or change.gain is None:
            return change
        other = measure.change(old[in_both], new[in_both], self._versions, self.request.seed)
        if other.gain is None or other.gain >= change.low:
            return change
        silent = [self.photos.ids[row] for row in old.rows[~is_mentioned[0]].tolist()]
        cause = f"{old.seen.detector.name} has no box on {count(len(silent), 'photo')} ({first_few(silent, 2)})"
        cure = "Run it on them, or list all that it saw: as `images` in a whole COCO file, or as empty text files"
        tolerance = self.request.tolerance
        if other.verdict(tolerance) == "worse" and change.verdict(tolerance) != "worse":
            raise InputError(
                f"{cause}. If it found nothing there, {change.title} changes by {points_of(change.gain)} points; on "
                f"the other photos, by {points_of(other.gain)}. {cure}."
            )
        notices.skip("photos that OLD may not have seen", f"{cause}, so they do not count for NEW. {cure}")
        return replace(change, gain=other.gain, low=other.low, high=max(change.high, other.high))

    def change_in(self, measure: Measure) -> Estimated:
        if not self._scorecards:
            raise InputError(
                f"--measure needs labelled boxes, and {self.photos.name} has none where the models differ."
            )
        old, new = self._scorecards
        change = self._if_never_run(measure, measure.change(old, new, self._versions, self.request.seed))
        if self._sample and self._sample.overstates and change.gain is not None:
            words = (
                f"{change.title} changes by {points_of(change.gain)} points on the photos that differ, and less on all"
            )
            change = replace(change, gain=None, low=min(change.low, 0), high=max(change.high, 0), words=words)
        return self._charged(change)

    def gate(self) -> Gate:
        if self._scorecards:
            measured = {name: self.change_in(Measure(name)) for name in _GATED}
        else:
            notices.skip(
                "labels", "the photos have none, so it can show that the two are alike, but not which is better"
            )
            measured = {"boxes": self._charged(self._likeness.bound(self.clusters))}
        silenced = silenced_classes(*self._scorecards) if self._scorecards else {}
        return BoxGate(
            self._versions, Classes(self.both[0].names), self.request.tolerance, measured=measured, silenced=silenced
        )

    def _asked(self, gate: Gate, budget: int | str | None) -> np.ndarray:
        sample = self._sample
        if not sample or not len(sample.differing) or gate.verdict != "undecided":
            return np.zeros(0, int)
        most = _USUALLY_ASKED if budget is None else amount(budget, len(sample.differing), "--budget")
        return sample.to_label()[:most]

    def details(self, gate: Gate, budget: int | str | None, effort: float) -> Details:
        if self._scorecards and self._sample:
            sample = f"{len(self._scorecards[0]):,} of the {len(self.photos):,} photos"
            notices.skip("labels", f"{sample} have them, and are weighted to stand for all. The counts are their own")
        old = self.both[0]
        if self._scorecards:
            changes = of_objects(*self._scorecards)
            before, after = self._scorecards
            # A sample's figures would need its weights.
            if not self._sample and (cause := cost_of_the_new_floor(before.matched, after.seen, after.matched)):
                changes = replace(changes, notes=[cause, *changes.notes])
        else:
            changes = of_likeness(self._likeness, self.photos, old.names, self.clusters)
        return BoxDetails(changes, self.clusters, self._asked(gate, budget))
