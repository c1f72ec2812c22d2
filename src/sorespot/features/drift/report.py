"""The verdict, the page and the file of a test for drift."""

from collections.abc import Iterator, Mapping, Sequence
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
from sorespot.core.slices import titled
from sorespot.core.stats.clusters import CHANCE
from sorespot.features.drift.comparison import Comparison
from sorespot.features.drift.outcome import Outcome
from sorespot.features.drift.passes import Scored
from sorespot.features.select import Estimate, fall_words

_TILES = 12
_CLASSES = 10
_OFTEN = 0.25  # the share of a group that an answer must have, to be named
_WORTH_TELLING = 1.2  # the design effect from which the clusters are told
_MARKED = 0.85
"""A group is named for a property where its typical input is beyond this share of the reference."""
_KINDS = {
    "strange inputs": "it has more inputs that are far from the reference",
    "region": "it has inputs of a kind that the reference lacks",
    "conditions": "its measured properties differ",
    "class mix": "the model's answers are mixed differently",
}
_COMMONER = "some kinds of input are commoner than in the reference"
_KINDS_OF_A_NEW_MIX = _KINDS | {"strange inputs": _COMMONER, "region": _COMMONER}
_STUCK = "one input, over and over"


def _title(group: Mapping[str, Any]) -> str:
    return titled(group["name"], group["description"])


@dataclass(frozen=True)
class DriftFindings:
    pool: Source
    outcome: Outcome
    compared: np.ndarray
    """The rows of the pool that the comparison has."""
    scored: Scored
    classes: Sequence[str]
    properties: Sequence[Property]
    estimate: Estimate | None
    """With its guess at the accuracy on the pool."""
    descriptions: Mapping[int, str]
    """By the number of the group."""

    @cached_property
    def class_mix(self) -> dict[str, dict[str, float]]:
        """The share of each side that the model gives each class, the largest change first."""
        if not (comparison := self.outcome.comparison):
            return {}
        answers = comparison.answers.numpy()
        here = comparison.in_pool
        shares = zip(self.classes, answers[here].mean(0).tolist(), answers[~here].mean(0).tolist())
        ranked = sorted((one for one in shares if one[1] or one[2]), key=lambda one: -abs(one[1] - one[2]))
        return {name: {"pool": now, "reference": before} for name, now, before in ranked}

    def _traits(self, is_member: np.ndarray) -> str:
        """A group's traits, from those of its members that were compared."""
        if self.scored.is_stuck[is_member].any():
            return _STUCK
        comparison = self.outcome.comparison
        places = np.flatnonzero(np.isin(self.compared, self.scored.rows[is_member]))
        if not comparison or not len(places):
            return ""
        values = comparison.properties.numpy()
        usual = values[~comparison.in_pool]
        typical = np.median(values[places], 0)
        traits = []
        for one, below, above in zip(self.properties, (usual < typical).mean(0), (usual > typical).mean(0)):
            if max(below, above) > _MARKED:
                traits.append(one.high if below > above else one.low)
        shares = comparison.answers.numpy()[places].mean(0)
        called = [self.classes[at] for at in np.argsort(-shares, kind="stable")[:2] if shares[at] >= _OFTEN]
        parts = [", ".join(traits[:3])] if traits else []
        if called:
            parts.append(f"often called {' or '.join(called)}")
        return "; ".join(parts)

    @cached_property
    def groups(self) -> list[dict[str, Any]]:
        members = [self.scored.groups == number for number in range(1, self.scored.groups.max(initial=0) + 1)]
        return [
            {
                "group": number,
                "size": int(is_member.sum()),
                "name": self._traits(is_member),
                "description": self.descriptions.get(number, ""),
            }
            for number, is_member in enumerate(members, 1)
        ]

    def summary(self) -> dict[str, Any]:
        outcome = self.outcome
        comparison = outcome.comparison
        return {
            "drifted": outcome.drifted,
            "passed": outcome.passed,
            "p_value": outcome.p_value,
            "p_values": comparison.p_values[1] if comparison else {},
            **dict(zip(("novel_share", "novel_share_low", "novel_share_high"), outcome.share)),
            "unusable_share": outcome.outage.unusable / outcome.outage.tried,
            "stuck_share": sum(outcome.outage.repeats) / outcome.outage.tried,
            "class_mix": self.class_mix,
            "groups": self.groups,
            "clusters": comparison.clusters.count if comparison else None,
            "pool_size": len(self.pool),
            "guess": self.estimate and self.estimate.guess,
            "reference_accuracy": self.estimate and self.estimate.reference_accuracy,
        }

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(-self.scored.scores, kind="stable")

    def files(self) -> Files:
        """novelty.csv, the strangest first. An input that could not be read is the strangest of all."""
        scored = self.scored
        ids = self.pool.ids
        columns = (column[self.order].tolist() for column in (scored.rows, scored.scores.round(3), scored.groups))
        unread = ([ids[row], np.inf, ""] for row in np.setdiff1d(np.arange(len(ids)), scored.rows).tolist())
        rows = ([ids[row], round(score, 3), group or ""] for row, score, group in zip(*columns))
        yield "novelty.csv", csv_bytes(["id", "score", "group"], [*unread, *rows])

    def cases(self) -> list[Case]:
        outcome = self.outcome
        return [Case("no drift", "sorespot.drift", "passed" if outcome.passed else "failure", outcome.verdict())]

    def _notes(self) -> Iterator[str]:
        outage = self.outcome.outage
        if outage.has_lost_inputs:
            yield f"The first that cannot be used: {outage.reason}"
        if outage.failed:
            yield "Look for a fault where the inputs are recorded or stored."
        if self.outcome.lack:
            yield "Give more inputs. Repeated shots and copies count as one."
        if comparison := self.outcome.comparison:
            yield from self._comparison_notes(comparison)
        if named := [f"{group['size']:,} ({_title(group) or 'no trait in common'})" for group in self.groups]:
            yield f"{count(len(named), 'group')} of strange inputs: {first_few(named, 3)}."
        if self.outcome.drifted and not outage.failed:
            yield self._harm_note()

    def _harm_note(self) -> str:
        sentences = ["Drift is not harm."]
        if self.estimate:
            fall = fall_words(self.estimate.guess, self.estimate.reference_accuracy)
            sentences.append(f"`estimate` guesses an accuracy of {self.estimate.guess:.0%} here{fall}.")
            sentences.append("It is only a guess, and cannot see unknown classes.")
        sentences.append("An audit of 100 labels would measure the accuracy to within about 10 points.")
        return " ".join(sentences)

    def _comparison_notes(self, comparison: Comparison) -> Iterator[str]:
        if comparison.first_clusters.largest_effect > _WORTH_TELLING:
            clusters = count(comparison.first_clusters.count, "cluster")
            yield f"The {len(comparison.in_pool):,} inputs compared are in {clusters}, and each counts once."
        wording = _KINDS if comparison.share.low else _KINDS_OF_A_NEW_MIX
        kinds = dict.fromkeys(words for kind, words in wording.items() if comparison.p_values[1][kind] <= CHANCE)
        if comparison.drifted and kinds:
            yield f"{'The rest differs too' if self.outcome.outage.failed else 'How'}: {'; '.join(kinds)}."

    def _tiles(self, places: np.ndarray) -> Iterator[Tile]:
        for at, view in zip(places, previews(self.pool, self.scored.rows[places])):
            yield Tile.of(self.pool.ids[self.scored.rows[at]], view, f"score {self.scored.scores[at]:.1f}")

    def _group_section(self, group: Mapping[str, Any]) -> Section:
        members = self.order[self.scored.groups[self.order] == group["group"]]
        evenly_spread = np.unique(np.linspace(0, len(members) - 1, _TILES).astype(int))
        return Section(
            ": ".join(filter(None, [f"Group {group['group']}", _title(group)])),
            f"{count(len(members), 'input')}, shown from the strangest to the least strange.",
            tiles=partial(self._tiles, members[evenly_spread]),
            shows=Opens(f"See all {len(members):,}", {"group": str(group["group"])}),
        )

    def _strangest_section(self) -> Section:
        return Section(
            "The strangest inputs",
            "Any pool has some. Inputs of the reference score about 0, and seldom above 5. A class that is commoner in "
            "the pool scores higher.",
            tiles=partial(self._tiles, self.order[:_TILES]),
            links=[("novelty.csv", "novelty.csv")],
            shows=Opens("See the whole pool", {}),
        )

    def _class_mix_section(self) -> Section:
        mix = list(self.class_mix.items())[:_CLASSES]
        largest = max(max(shares.values()) for _, shares in mix)
        rows = [
            [name, *(Bar(shares[side] / largest, f"{shares[side]:.1%}") for side in ("reference", "pool"))]
            for name, shares in mix
        ]
        text = "The share of each side that the model gives each class, the largest change first."
        return Section("The model's answers", text, table=Table(["Class", "Reference", "Pool"], rows))

    def _sections(self) -> Iterator[Section]:
        yield from map(self._group_section, self.groups)
        yield self._strangest_section()
        if self.class_mix:
            yield self._class_mix_section()

    def report(self, step: Next | None) -> Report:
        outcome = self.outcome
        share, low, high = outcome.share
        figures = [(f"{share:.0%}", f"of the pool is strange ({low:.0%} to {high:.0%})")] if low else []
        if not outcome.outage.failed:
            figures.append((f"{outcome.p_value:.2g}", "the chance of so large a difference without drift"))
        level: Level = "fine" if outcome.passed else "warning"
        if not len(self.scored.rows):
            return Report(outcome.verdict(), level, list(self._notes()), figures, [], step)
        sections = list(self._sections())
        return Report(outcome.verdict(), level, list(self._notes()), figures, sections, step, gallery=self._gallery)

    def _gallery(self) -> Gallery:
        groups = [str(group or "") for group in self.scored.groups[self.order].tolist()]
        return Gallery(
            self.pool, self.scored.rows[self.order], {"score": self.scored.scores[self.order], "group": groups}
        )
