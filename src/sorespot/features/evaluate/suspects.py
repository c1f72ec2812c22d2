"""Labels that are probably wrong: the model rules them out, and so do the labels of the inputs most like them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.neural.neighbours import nearest
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Section, Tile
from sorespot.features.evaluate.scorecard import Scorecard

_MOST_PROBABILITY = 0.02
"""That the model gives the label."""
_SOUGHT, _NEIGHBOURS, _LEAST_AGREEING = 40, 10, 0.6
"""Of the nearest inputs outside its own cluster, that share must be labelled as the model says, and none as it is."""
_TILES = 12


@dataclass(frozen=True)
class Suspects:
    card: Scorecard
    places: np.ndarray
    """In the scorecard, the likeliest first."""
    scores: np.ndarray
    """The share of each one's neighbours that are labelled as the model says."""

    @classmethod
    def of(cls, card: Scorecard, looks: np.ndarray) -> "Suspects":
        """`looks` are those of the answered inputs."""
        places = np.flatnonzero(card.matches.answered)
        matches, loss = card.matches[places], card.records["loss"][places]
        doubted = np.flatnonzero(~matches.right & (loss > -np.log(_MOST_PROBABILITY)))
        if not len(doubted) or len(matches) <= _NEIGHBOURS:
            return cls(card, doubted[:0], np.zeros(0))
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
        return cls(card, places[doubted[order]], scores[order])

    def table(self) -> bytes:
        card, ranked = self.card, enumerate(zip(self.places.tolist(), self.scores.tolist()), 1)
        rows = ([rank, card.source.ids[card.rows[at]], *card.said(at), score] for rank, (at, score) in ranked)
        return csv_bytes(["rank", "id", "label", "suggested", "score"], rows)

    def notes(self) -> list[str]:
        return [f"{count(len(self.places), 'label')} may be wrong: see suspects.csv."] * bool(len(self.places))

    def _tiles(self) -> Iterator[Tile]:
        card, places = self.card, self.places[:_TILES]
        for at, view in zip(places, previews(card.source, card.rows[places])):
            yield Tile(
                [("", view)],
                "labelled {}, looks like {}".format(*card.said(at)),
                f"id {card.source.ids[card.rows[at]]}",
            )

    def sections(self) -> list[Section]:
        text = (
            f"On {len(self.places):,} of the {(~self.card.correct).sum():,} errors, the model all but rules the label "
            "out, and the most similar inputs are labelled as the model says. Look at these before you blame the "
            "model. They still count as its errors."
        )
        section = Section("Suspected labels", text, tiles=self._tiles, links=[("suspects.csv", "suspects.csv")])
        return [section] * bool(len(self.places))
