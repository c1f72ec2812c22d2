"""Suspected slices: groups of the pool that hold more of the picks than their predicted classes explain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import label_groups
from sorespot.core.data.tables import csv_bytes
from sorespot.core.encoders import Pretrained
from sorespot.core.errors import count
from sorespot.core.passes import Runner
from sorespot.core.runs.report import Bar, Opens, Section, Table
from sorespot.core.runs.slice_report import pictured, slice_sets
from sorespot.core.slices import SAMPLE_ROWS, Phrases, Slice, can_confirm, find_slices
from sorespot.core.stats.clusters import Clusters
from sorespot.features.select.ranking import Ranking

_SHOWN = 3  # slices with pictures
_SECONDS = 3  # of further passes, where profiles are not cached
_FEWEST_ROWS = 200


@dataclass(frozen=True)
class SuspectedSlices:
    pool: Source
    found: Sequence[Slice]
    picks: int
    others: int
    """How many of each were searched."""

    def files(self) -> Iterator[tuple[str, bytes]]:
        rows = (
            [rank, one.name, one.source, self.pool.ids[row], one.description]
            for rank, one in enumerate(self.found, 1)
            for row in one.rows[one.wrong].tolist()
        )
        yield "suspected-slices.csv", csv_bytes(["rank", "name", "source", "id", "description"], rows)

    def _shares(self, one: Slice) -> tuple[float, float]:
        """Its share of the picks, and of the rest. Unlike a rate of picks, these do not depend on the sampling."""
        return one.wrong.sum() / self.picks, (~one.wrong).sum() / self.others

    def sections(self, caption: Callable[[int], str]) -> list[Section]:
        if not self.found:
            text = "None: no group by metadata, measured property or neurons holds more than its share of the picks."
            return [Section("Suspected slices", text)]
        text = (
            "Groups that hold more of the picks than their predicted classes explain. No label was used, so the model "
            "is only suspected of being weak on them. With labelled data, `sorespot evaluate` can confirm that."
        )
        rows = []
        details = []
        for rank, (one, key) in enumerate(zip(self.found, slice_sets(self.found)), 1):
            picks, rest = self._shares(one)
            rows.append(
                [
                    f"{rank}. {one.title}",
                    one.source,
                    Opens(f"{one.wrong.sum():,}", {"_set": key}),
                    Bar(picks),
                    Bar(rest),
                ]
            )
            if rank <= _SHOWN:
                facts = f"It holds {picks:.0%} of the picks, and {rest:.1%} of the rest of the pool."
                details.append(
                    pictured(self.pool, one, f"Suspected slice {rank}", facts, caption, key, events_only=True)
                )
        header = ["Suspected slice", "Found by", "Picks", "Share of the picks", "Share of the rest"]
        return [Section("Suspected slices", text, table=Table(header, rows)), *details]


def suspected_slices(
    runner: Runner,
    pool: Source,
    ranking: Ranking,
    clusters: Clusters,
    picks: np.ndarray,
    others: np.ndarray,
    encoders: Sequence[Pretrained] = (),
) -> SuspectedSlices | None:
    """Search for slices among those entries of the ranking. None where they are too few to group."""
    size = SAMPLE_ROWS
    if not runner.table(pool).keeps_profiles(runner.subject, pool):  # each row costs a further pass
        size = min(size, max(_FEWEST_ROWS, runner.subject.budget.passes(_SECONDS)))
    whole = len(picks) + len(others)
    picks = runner.sample(pool, max(size // 2, size - len(others)), "suspected picks", picks)
    others = runner.sample(pool, size - len(picks), "suspected others", others)
    entries = np.sort(np.concatenate([picks, others]))
    if not can_confirm(picked := np.isin(entries, picks)):
        return None
    if len(entries) < whole:
        sampled = f"{count(len(picks), 'pick')} and {len(others):,} other inputs"
        notices.skip("suspected slices", f"they were sought among a sample: {sampled}")
    rows = ranking.rows[entries]
    # Phrases only describe here: a search by them would cost more than the ranking does.
    phrases = Phrases.among(encoders, pool.medium, runner.seed, effort=0)
    strata = label_groups(ranking.predicted[entries])
    found = find_slices(runner, pool, rows, picked, strata, clusters[rows], phrases=phrases)
    return SuspectedSlices(pool, found, len(picks), len(others))
