"""The verdict, the page and the file of a test for drift."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count, first_few
from sorespot.core.medium import Property
from sorespot.core.runs.folder import Files
from sorespot.core.runs.junit import Case
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Bar, Level, Next, Opens, Report, Section, Table, Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.stats.clusters import CHANCE
from sorespot.features.drift.comparison import Comparison
from sorespot.features.drift.passes import Scored

_TILES = 12
_CLASSES = 10
_MARKED = 0.85
"""A group is named for a property where its typical input is beyond this share of the reference."""
_KINDS = {
    "strange inputs": "it has more inputs that are far from the reference",
    "region": "it has inputs of a kind that the reference lacks",
    "conditions": "its measured properties differ",
    "class mix": "the model's answers are mixed differently",
}


@dataclass(frozen=True)
class Findings:
    pool: Source
    comparison: Comparison
    sampled: np.ndarray
    """The rows of the pool that the comparison has."""
    scored: Scored
    classes: Sequence[str]
    properties: Sequence[Property]
    guess: float | None
    """At the accuracy on the pool, by `estimate`."""

    @cached_property
    def class_mix(self) -> dict[str, dict[str, float]]:
        """The share of each side that the model gives each class, the largest change first."""
        answers, here = self.comparison.answers.numpy(), self.comparison.in_pool
        shares = zip(self.classes, answers[here].mean(0).tolist(), answers[~here].mean(0).tolist())
        ranked = sorted((one for one in shares if one[1] or one[2]), key=lambda one: -abs(one[1] - one[2]))
        return {name: {"pool": now, "reference": before} for name, now, before in ranked}

    def _described(self, members: np.ndarray) -> str:
        """From those of a group that are in the sample."""
        places, words = np.flatnonzero(np.isin(self.sampled, members)), []
        if not len(places):
            return ""
        values = self.comparison.properties.numpy()
        usual, typical = values[~self.comparison.in_pool], np.median(values[places], 0)
        for one, below, above in zip(self.properties, (usual < typical).mean(0), (usual > typical).mean(0)):
            words += [one.high] * bool(below > _MARKED) + [one.low] * bool(above > _MARKED)
        shares = self.comparison.answers.numpy()[places].mean(0)
        called = [self.classes[at] for at in np.argsort(-shares, kind="stable")[:2] if shares[at] >= 0.25]
        return "; ".join(filter(None, [", ".join(words[:3]), f"often called {' or '.join(called)}" * bool(called)]))

    @cached_property
    def groups(self) -> list[dict[str, Any]]:
        members = [self.scored.rows[self.scored.groups == number] for number in range(1, self.scored.groups.max() + 1)]
        return [{"group": n, "size": len(rows), "name": self._described(rows)} for n, rows in enumerate(members, 1)]

    def summary(self) -> dict[str, Any]:
        comparison = self.comparison
        return {
            "drifted": comparison.drifted,
            "passed": not comparison.drifted,
            "p_value": comparison.p_values[0],
            "p_values": comparison.p_values[1],
            **dict(zip(("novel_share", "novel_share_low", "novel_share_high"), comparison.share)),
            "class_mix": self.class_mix,
            "groups": self.groups,
            "clusters": comparison.clusters.count,
            "pool_size": len(self.pool),
            "guess": self.guess,
        }

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(-self.scored.scores, kind="stable")

    def files(self) -> Files:
        """An input that could not be read is the strangest of all."""
        scored, ids = self.scored, self.pool.ids
        columns = (column[self.order].tolist() for column in (scored.rows, scored.scores.round(3), scored.groups))
        unread = ([ids[row], np.inf, ""] for row in np.setdiff1d(np.arange(len(ids)), scored.rows).tolist())
        rows = ([ids[row], round(score, 3), group or ""] for row, score, group in zip(*columns))
        yield "novelty.csv", csv_bytes(["id", "score", "group"], [*unread, *rows])

    def verdict(self) -> str:
        (p_value, _), (share, low, high) = self.comparison.p_values, self.comparison.share
        if not self.comparison.drifted:
            return (
                f"No drift was found (p = {p_value:.2g}). Up to {high:.0%} of the pool could be strange, and not show."
            )
        opening = f"The pool differs from the reference (p {'≤' if p_value <= 0.001 else '='} {p_value:.2g})"
        if not low:
            return f"{opening}, though no part of it is shown to be strange."
        return f"{opening}. About {share:.0%} of it is strange ({low:.0%} to {high:.0%})."

    def cases(self) -> list[Case]:
        return [Case("no drift", "sorespot.drift", "failure" if self.comparison.drifted else "passed", self.verdict())]

    def _notes(self) -> Iterator[str]:
        comparison = self.comparison
        if comparison.clusters.largest_effect > 1.2:
            clusters = count(comparison.clusters.count, "cluster")
            yield f"The {len(comparison.clusters):,} inputs compared are in {clusters}, and each counts once."
        if not comparison.drifted:
            return
        kinds = [words for kind, words in _KINDS.items() if comparison.p_values[1][kind] <= CHANCE]
        yield from [f"How: {'; '.join(kinds)}."] * bool(kinds)
        if named := [f"{group['size']:,} ({group['name'] or 'no trait in common'})" for group in self.groups]:
            yield f"{count(len(named), 'group')} of strange inputs: {first_few(named, 3)}."
        expected = (
            ""
            if self.guess is None
            else f" `estimate` guesses an accuracy of {self.guess:.0%} here, but cannot see unknown classes."
        )
        yield f"Drift is not harm.{expected} An audit of 100 labels would tell it to within about 10 points."

    def _tiles(self, places: np.ndarray) -> Iterator[Tile]:
        for at, view in zip(places, previews(self.pool, self.scored.rows[places])):
            yield Tile.of(self.pool.ids[self.scored.rows[at]], view, f"score {self.scored.scores[at]:.1f}")

    def _sections(self) -> Iterator[Section]:
        for group in self.groups:
            members = self.order[self.scored.groups[self.order] == group["group"]]
            shown = members[np.unique(np.linspace(0, len(members) - 1, _TILES).astype(int))]
            text = f"{count(len(members), 'input')}, shown from the strangest to the least strange."
            title = ": ".join(filter(None, [f"Group {group['group']}", group["name"]]))
            yield Section(
                title,
                text,
                tiles=partial(self._tiles, shown),
                shows=Opens(f"See all {len(members):,}", {"group": str(group["group"])}),
            )
        text = "Any pool has some. Inputs of the reference score about 0, and seldom above 5."
        links = [("novelty.csv", "novelty.csv")]
        yield Section(
            "The strangest inputs",
            text,
            tiles=partial(self._tiles, self.order[:_TILES]),
            links=links,
            shows=Opens("See the whole pool", {}),
        )
        if mix := list(self.class_mix.items())[:_CLASSES]:
            most = max(max(shares.values()) for _, shares in mix)
            rows = [
                [name, *(Bar(s[side] / most, f"{s[side]:.1%}") for side in ("reference", "pool"))] for name, s in mix
            ]
            text = "The share of each side that the model gives each class, the largest change first."
            yield Section("The model's answers", text, table=Table(["Class", "Reference", "Pool"], rows))

    def report(self, step: Next | None) -> Report:
        comparison, (share, low, high) = self.comparison, self.comparison.share
        figures = [(f"{share:.0%}", f"of the pool is strange ({low:.0%} to {high:.0%})")] * bool(low)
        figures.append((f"{comparison.p_values[0]:.2g}", "the chance of so large a difference without drift"))
        level: Level = "warning" if comparison.drifted else "fine"
        return Report(
            self.verdict(), level, list(self._notes()), figures, list(self._sections()), step, gallery=self._gallery
        )

    def _gallery(self) -> Gallery:
        rows, scores, groups = (column[self.order] for column in vars(self.scored).values())
        return Gallery(self.pool, rows, {"score": scores, "group": [str(group or "") for group in groups.tolist()]})
