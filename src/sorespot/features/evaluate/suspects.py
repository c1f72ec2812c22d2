"""Labels that are probably wrong: the model rules them out, and so do the labels of the inputs most like them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.neural.neighbours import nearest
from sorespot.core.runs.labelling import Question, mending_files, previews
from sorespot.core.runs.report import Opens, Section, Tile
from sorespot.features.evaluate.row_scorecard import RowScorecard

_MOST_PROBABILITY = 0.02
"""That the model gives the label."""
_SOUGHT = 40  # nearest inputs, some of which may be of its own cluster
_NEIGHBOURS = 10  # the nearest of the others
_LEAST_AGREEING = 0.6  # that share must be labelled as the model says, and none as the input is
_TILES = 12
_MOST_TO_MEND = 500


@dataclass(frozen=True)
class Suspects:
    scorecard: RowScorecard
    places: np.ndarray
    """In the scorecard, the likeliest first."""
    scores: np.ndarray
    """The share of each one's neighbours that are labelled as the model says."""

    @classmethod
    def of(cls, scorecard: RowScorecard, looks: np.ndarray) -> "Suspects":
        """`looks` are those of the answered inputs."""
        places = np.flatnonzero(scorecard.matches.answered)
        matches, loss = scorecard.matches[places], scorecard.records["loss"][places]
        doubted = np.flatnonzero(~matches.right & (loss > -np.log(_MOST_PROBABILITY)))
        if not len(doubted) or len(matches) <= _NEIGHBOURS:
            return cls(scorecard, doubted[:0], np.zeros(0))
        plain = torch.from_numpy(looks).float()
        points = F.normalize(plain / plain.std(0).clamp_min(1e-2).sqrt()).numpy()
        near, cluster = nearest(points[doubted], _SOUGHT, points, doubted)[1], matches.clusters.numbers
        counted = cluster[near] != cluster[doubted, None]
        counted &= counted.cumsum(1) <= _NEIGHBOURS
        given, agreeing = (
            (counted & (matches.truth[near] == v[doubted, None])).sum(1) for v in (matches.truth, matches.answer)
        )
        scores = agreeing / _NEIGHBOURS
        order = np.lexsort((-loss[doubted], -scores))
        order = order[((given == 0) & (scores >= _LEAST_AGREEING))[order]]
        return cls(scorecard, places[doubted[order]], scores[order])

    def table(self) -> bytes:
        scorecard, ranked = self.scorecard, enumerate(zip(self.places.tolist(), self.scores.tolist()), 1)
        rows = (
            [rank, scorecard.source.ids[scorecard.rows[at]], *scorecard.said(at), score] for rank, (at, score) in ranked
        )
        return csv_bytes(["rank", "id", "label", "suggested", "score"], rows)

    def files(self) -> Iterator[tuple[str, bytes]]:
        yield "suspects.csv", self.table()
        source = self.scorecard.source
        questions = []
        for at in self.places[:_MOST_TO_MEND].tolist():
            row = int(self.scorecard.rows[at])
            label, answer = self.scorecard.said(at)
            questions.append(Question(row, source.ids[row], source.digest(row), answer, label=label))
        if questions:
            yield from mending_files(source, self.scorecard.subject.classes, questions)

    def notes(self) -> list[str]:
        return [f"{count(len(self.places), 'label')} may be wrong: see suspects.csv."] * bool(len(self.places))

    def _tiles(self) -> Iterator[Tile]:
        scorecard, places = self.scorecard, self.places[:_TILES]
        for at, view in zip(places, previews(scorecard.source, scorecard.rows[places])):
            yield Tile.of(
                scorecard.source.ids[scorecard.rows[at]], view, "labelled {}, looks like {}".format(*scorecard.said(at))
            )

    def sections(self) -> list[Section]:
        text = (
            f"On {len(self.places):,} of the {(~self.scorecard.correct).sum():,} errors, the model all but rules "
            "the label out, and the most similar inputs are labelled as the model says. Look at these before you "
            "blame the model. They still count as its errors."
        )
        section = Section(
            "Suspected labels",
            text,
            tiles=self._tiles,
            links=[("suspects.csv", "suspects.csv"), ("How to mend them in Label Studio", "label-studio/README.txt")],
            shows=Opens(f"See all {len(self.places):,}", {"_set": "suspected labels"}),
        )
        return [section] * bool(len(self.places))
