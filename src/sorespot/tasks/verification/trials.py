"""Trials: pairs of clips or images, each of which is of the same speaker or of different ones."""

import copy
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sorespot.core import store
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.data.metadata import Metadata
from sorespot.core.data.source import Batch, Source
from sorespot.core.medium import Medium
from sorespot.core.stats.clusters import Clusters
from sorespot.tasks.verification.gate import SpeakerClusters
from sorespot.tasks.verification.pairs import Pairs
from sorespot.tasks.verification.speaker_names import Speakers

DECISIONS = Classes(("different", "same"))
AGAINST_PATH = "against_path"
AGAINST_X = "against_x"
_LEAST_AGREEMENT = 0.9  # leaves room for a few mistakes in a list


class SpeakerMap(NamedTuple):
    speaker: np.ndarray
    """For each clip."""
    names: Sequence[str]
    is_labelled: bool
    """If not, one person may appear as several."""


def speakers_of(clips: Source) -> tuple[np.ndarray, Sequence[str]]:
    """Each clip's speaker, negative where it has none, and their names."""
    speakers = Speakers()
    if given := clips.names_given:
        return speakers.named([given.get(row, "") for row in range(len(clips))], str), speakers.names
    y = clips.labels(speakers)
    if (y < 0).all() and (heading := next((h for h in speakers.headings if h in clips.metadata()), None)):
        y = speakers.named(clips.metadata()[heading], str)
    return y, speakers.names


def answers_by(speaker: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    first, second = speaker[pairs].T
    return np.where((first >= 0) & (second >= 0), first == second, UNLABELLED)


def agree(answers: np.ndarray, y: np.ndarray) -> bool:
    """Whether the answers match nearly all of `y`. Each kind of trial is checked alone, since one may be rare."""
    return all((answers[y == kind] == kind).sum() >= _LEAST_AGREEMENT * (y == kind).sum() for kind in (0, 1))


class Trials(Source):
    def __init__(
        self,
        clips: Source,
        pairs: np.ndarray,
        answers: np.ndarray | None = None,
        ids: Sequence[str] | None = None,
        drawn: bool = False,
    ) -> None:
        """`pairs` holds rows of `clips`: the enrolled one, and the one that is tested against it and may be changed.

        Without `answers`, they follow from the clips' speakers.
        """
        if ids is None:
            names = list(clips.ids)
            ids = [f"{names[a]} {names[b]}" for a, b in zip(*pairs.T.tolist())]
        super().__init__(clips.name, Pairs(clips.medium), ids, clips.path)
        self.clips = clips
        self.pairs = pairs
        self._answers = answers
        self.drawn = drawn
        self.fitted = clips.fitted
        self._digests: dict[int, str] = {}

    @property
    def inputs(self) -> Source:
        return self.clips

    def inputs_of(self, rows: np.ndarray) -> np.ndarray:
        return self.pairs[rows]

    @property
    def is_sorted_by_class(self) -> bool:
        """Nearly all may be of one kind."""
        return True

    def how_to_label(self, classes: Classes) -> str:
        return (
            "Give each speaker a subfolder, add a label column or a y array of speakers, "
            "or give --trials with their answers."
        )

    def given_clusters(self, rows: np.ndarray, column: str | None, y: np.ndarray) -> Clusters:
        speaker = self.speakers(y).speaker
        return SpeakerClusters((self.clips.grouped(column, speaker) if column else speaker)[self.pairs[rows]])

    def companions(self, rows: Sequence[int]) -> tuple[dict[str, dict[int, str]], Iterable[tuple[str, bytes]]]:
        paths = {row: f"labelled/{row}-against{self.medium.test_suffix}" for row in rows}
        halves = (pair for batch in self.batches(np.array(rows, int), 64) for pair in zip(batch.rows, batch.x[:, 1]))
        return {AGAINST_PATH: paths}, ((paths[row], self.clips.medium.encode(half)) for row, half in halves)

    def for_medium(self, medium: Medium) -> Self:
        assert isinstance(medium, Pairs)
        twin = copy.copy(self)
        twin.clips = self.clips.for_medium(medium.half)
        twin.skipped = {}
        twin.cut = set()
        twin.medium = Pairs(twin.clips.medium)
        return twin

    def usable(self, rows: np.ndarray, clip_rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have both halves among `clip_rows`. The others are noted as skipped."""
        found = np.isin(self.pairs[rows], clip_rows)
        for row, half in np.argwhere(~found).tolist():
            clip = int(self.pairs[rows[row], half])
            self.skipped[int(rows[row])] = f"{self.clips.ids[clip]}: {self.clips.skipped.get(clip, 'cannot be used.')}"
        return rows[found.all(1)]

    def _load(self, rows: np.ndarray) -> Batch:
        batch = self.clips.read(np.unique(self.pairs[rows]))
        rows = self.usable(rows, batch.rows)
        enrolled, tested = np.searchsorted(batch.rows, self.pairs[rows]).T
        # On the file's grid, so that saving a test does not move the half that is to stay as it is.
        x = torch.stack([batch.x[tested], self.medium.to_grid(batch.x[enrolled])], 1)
        return Batch(rows, x, batch.lengths[tested].clip(max=self.medium.shape[-1]))

    def _raw(self, row: int) -> object:
        pair = self.pairs[row].tolist()
        self._digests |= {clip: self.clips.digest(clip) for clip in pair if clip not in self._digests}
        return [self._digests[clip] for clip in pair]

    @cached_property
    def _named(self) -> tuple[np.ndarray, Sequence[str]]:
        return speakers_of(self.clips)

    def labels(self, classes: Classes = DECISIONS) -> np.ndarray:
        return answers_by(self._named[0], self.pairs) if self._answers is None else self._answers.astype(np.int64)

    def speakers(self, y: np.ndarray) -> SpeakerMap:
        """By the clips' labels, if those agree with the trials' answers, `y`. Else by the trials that join them."""
        speaker, names = self._named
        if agree(answers_by(speaker, self.pairs), y) and (speaker[self.pairs] >= 0).all():
            return SpeakerMap(speaker, names, True)
        links = self.pairs[y == 1]
        size = len(self.clips)
        speaker = connected_components(coo_array((np.ones(len(links)), links.T), (size, size)), directed=False)[1]
        return SpeakerMap(
            speaker, [f"that of {self.clips.ids[row]}" for row in np.unique(speaker, return_index=True)[1]], False
        )

    @cached_property
    def _metadata(self) -> Metadata:
        """A trial has the value that its halves share, or else both."""
        columns = {}
        for heading in self.clips.metadata():
            values, codes = np.unique(np.array(list(self.clips.column(heading)), object), return_inverse=True)
            kinds, kind = np.unique(np.sort(codes[self.pairs], 1) @ [len(values), 1], return_inverse=True)
            names = [" / ".join(dict.fromkeys(v or "?" for v in values[[*divmod(k, len(values))]])) for k in kinds]
            columns[heading] = np.array(names, object)[kind].tolist()
        return columns

    @cached_property
    def fingerprint(self) -> str | None:
        return self.clips.fingerprint and store.fingerprint(self.clips.fingerprint, self.pairs)
