"""Which inputs a repair trains on, and which it holds out. They are told apart by content, not by id."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sorespot.core import randomness
from sorespot.core.data import Source
from sorespot.core.data.hashing import format_1_hashes, hashes_of
from sorespot.core.data.label_arrays import is_known
from sorespot.core.data.labelled import Labelled, model_labelled_rows
from sorespot.core.data.tables import read_table
from sorespot.core.errors import InputError
from sorespot.core.matching import clusters_among
from sorespot.core.passes import Runner
from sorespot.core.passes.table import SMALL_SOURCE
from sorespot.core.stats.clusters import Clusters, Z
from sorespot.features.repair import parts
from sorespot.features.repair.depths import has_many_weights
from sorespot.features.repair.parts import TUNING_FOLD, Part, Sample, are_alike, loaded

_HELD_SHARE = 0.2  # of the clusters, unless more can show the cost
_MOST_EXAMPLES = 30_000  # of one source
_USUAL_HELD = 150  # clusters, up to a third
_FEWEST_HELD = 5
_USUAL_CHANGES = 0.04
"""The share of clean inputs that a repair fixes or breaks. It sets how many show a cost to half of --max-drop."""
_LARGE_SECONDS = 60  # a large network's inputs stay on disk, so time limits them
_LARGE_MOST_HELD = 500  # only those held out must be in memory
_LARGE_FEWEST_READ = 1000
_MOST_HELD_POISONED = 200
FEWEST_TUNING = 50
"""With fewer, a small network's change is kept whole."""
_TUNING_SHARE = 0.25
"""Of DATA's clusters, where --train is trained on."""


@dataclass(frozen=True)
class Split:
    """The clean labelled inputs, by their use."""

    data: Part
    """All of DATA."""
    trainable: Part
    """--train, or else the part of DATA that is not held out."""
    tuning: Part
    """Always of DATA, since the original flatters itself on its training rows. It may be empty."""
    held: Sample
    has_train: bool

    @property
    def untuned(self) -> Part:
        """What is left to train on while the tuning rows choose."""
        return self.trainable if self.has_train or not len(self.tuning) else self.trainable.without(TUNING_FOLD)


@dataclass(frozen=True)
class _Hashed:
    part: Part
    own: list[str]
    seeds: list[str]
    """The hash of each example's seed, which is its own unless it was generated."""
    in_format_1: dict[str, str]
    """For the hashes that were computed otherwise then, what they were."""


def _seed_hashes(source: Source) -> list[str] | None:
    if source.path and source.fitted and (table := source.path.with_name("tests.csv")).exists():
        return read_table(table, ["id"]).column("seed_mark")
    return None


def _audit_rows(source: Source) -> list[int]:
    """The rows that are marked as an audit, where the data is a selection's labelled.csv."""
    if not source.path or source.path.suffix != ".csv":
        return []
    return [row for row, cell in enumerate(read_table(source.path, ["id", "path"]).column("audit") or []) if cell]


def _leaders(seeds: list[str], clusters: np.ndarray) -> list[str]:
    """For each row, the first hash of all that share a cluster or a seed with it."""
    if not seeds:
        return []
    hashes, seed = np.unique(seeds, return_inverse=True)
    # A graph of the seeds and then the clusters, in which each row links its seed to its cluster.
    nodes = len(hashes) + clusters.max() + 1
    links = coo_array((np.ones(len(seed)), (seed, len(hashes) + clusters)), shape=(nodes, nodes))
    component = connected_components(links, directed=False)[1][: len(hashes)]
    _, first_seeds, component_of_seed = np.unique(component, return_index=True, return_inverse=True)
    return list(hashes[first_seeds][component_of_seed[seed]])


def _held_count(clusters: int, allowed: float | None) -> int:
    """How many clusters to hold out: up to half, if that can show a cost within --max-drop.

    If it cannot, they are better spent on training.
    """
    usual = max(round(_HELD_SHARE * clusters), min(_USUAL_HELD, clusters // 3))
    if allowed is None:
        return usual
    allowed = max(allowed, 1e-6)
    needed_if_none_changes = Z**2 * (1 / allowed - 1)
    if clusters // 2 < needed_if_none_changes:
        return usual
    needed = round(_USUAL_CHANGES * (2 * Z / allowed) ** 2)
    return max(usual, min(clusters // 2, needed))


@dataclass
class HoldoutSplit:
    runner: Runner
    cluster: str | None = None
    earlier: set[str] = field(default_factory=set)
    """Hashes of what earlier repairs trained on."""
    clusters: Clusters = field(init=False)
    """Those of DATA, once it is split."""
    trained_on: set[str] = field(default_factory=set)
    counts: dict[str, int] = field(default_factory=dict)
    _barred: set[str] = field(default_factory=set)
    """Hashes of inputs, and of seeds, that must never be trained on."""
    _suspected: set[str] = field(default_factory=set)

    def bar(self, source: Source, rows: list[int]) -> None:
        self._barred.update(hashes_of(source, np.array(rows, int)).values())

    def suspect(self, found: set[str]) -> None:
        """Polluted inputs neither teach nor judge, whichever data holds them."""
        self._suspected |= found
        self._barred |= found

    def judging(self, name: str, known: Labelled, rows: np.ndarray) -> Part:
        """Rows to judge by, with their clusters."""
        return self._read(name, known, rows, is_clustered=True).part

    def admit(self, name: str, known: Labelled, rows: np.ndarray) -> Part:
        """Those of the rows that may be trained on."""
        return self._admitted(name, self._read(name, known, rows, is_clustered=False))

    def admit_pool(self, known: Labelled, rows: np.ndarray) -> Part:
        """The same, for rows of a pool, with or without an answer."""
        part = self.admit("pool", known, rows)
        self.counts["answers"] = int(is_known(known.y[part.rows]).sum())
        self.counts["pool"] -= self.counts["answers"]
        return part

    def hold_out(self, known: Labelled, rows: np.ndarray, clusters: Clusters) -> Part | None:
        """Bar these rows of a pool from training. It gives those that have no copy in what is already trained on."""
        if not len(rows):
            return None
        hashed = self._read("held-out part of the pool", known, rows, is_clustered=False)
        self._barred.update(hashed.own)
        used = self.trained_on | self.earlier
        part = hashed.part[np.array([used.isdisjoint((own, hashed.in_format_1.get(own))) for own in hashed.own])]
        return replace(part, clusters=clusters[part.rows]) if len(part) else None

    def admit_poisoned(self, source: Source, rows: np.ndarray, use: str, most: int | None = None) -> np.ndarray:
        """Which of them may be trained on, though not under their label. At least a quarter is held out."""
        hashes = hashes_of(source, rows)
        distinct = np.random.default_rng(self.runner.seed).permutation(sorted(set(hashes.values()))).tolist()
        held = max(1, min(_MOST_HELD_POISONED, len(distinct) // 4))
        taught = set(distinct[held:][:most]) or set(distinct)
        is_taught = np.array([hashes.get(row) in taught for row in rows.tolist()])
        self.trained_on |= taught
        self.counts[use] = self.counts.get(use, 0) + int(is_taught.sum())
        self.counts["suspects_left_out"] -= int(is_taught.sum())
        return is_taught

    def split(self, data: Labelled, train: Labelled | None, allowed: float | None) -> Split:
        """Split the clean inputs. A cluster falls on one side, and is not held out if a repair has used any of it.

        `allowed` is the fall that the held-out inputs should be able to rule out, if any.
        """
        for known in filter(None, (data, train)):
            self.bar(known.source, _audit_rows(known.source))
        hashed = self._read("data", data, data.rows, is_clustered=True)
        self.clusters = hashed.part.clusters
        fresh = self._fresh_clusters(hashed)
        if train is None:
            trainable, tuning, held = self._within_data(hashed, fresh, allowed)
        else:
            trainable, tuning, held = self._beside_train(hashed, fresh, train)
        if are_alike(trainable.y):
            cure = "Give more labelled data." if train is None else "Its copies of DATA's inputs are left out."
            raise InputError(f"{trainable.source.name}: fewer than two classes are left to train on. {cure}")
        sample = loaded(self.runner.subject, [held]).shuffled(self.runner.seed)
        return Split(hashed.part, trainable, tuning, sample, train is not None)

    def _fresh_clusters(self, hashed: _Hashed) -> np.ndarray:
        """The clusters that may be held out, in random order."""
        used = self.earlier | self._suspected
        cluster = self.clusters.dense
        is_used = [not used.isdisjoint((seed, hashed.in_format_1.get(seed))) for seed in hashed.seeds]
        is_guessed = np.isin(hashed.part.rows, model_labelled_rows(hashed.part.source))
        fresh = np.setdiff1d(cluster, cluster[is_guessed | is_used])
        return np.random.default_rng(self.runner.seed).permutation(fresh)

    def _fitting(self, clusters: np.ndarray) -> np.ndarray:
        """As many of the first of them as may be in memory."""
        if not has_many_weights(self.runner.subject):
            return clusters
        fit = np.bincount(self.clusters.dense)[clusters].cumsum() <= _LARGE_MOST_HELD
        return clusters[: max(_FEWEST_HELD, int(fit.sum()))]

    def _held_rows(self, hashed: _Hashed, fresh: np.ndarray, count: int) -> np.ndarray:
        if count < _FEWEST_HELD:
            raise InputError(
                f"{hashed.part.source.name}: has only {len(fresh)} distinct inputs that no repair has trained on, "
                "too few to hold some out and judge by. Give a few hundred."
            )
        return np.isin(self.clusters.dense, self._fitting(fresh[:count]))

    def _bar_seeds(self, hashed: _Hashed, seeds: Iterable[str]) -> None:
        for seed in seeds:
            self._barred |= {seed, hashed.in_format_1.get(seed, seed)}

    def _is_worth_tuning_on(self, count: int) -> bool:
        return count >= FEWEST_TUNING or has_many_weights(self.runner.subject)

    def _within_data(self, hashed: _Hashed, fresh: np.ndarray, allowed: float | None) -> tuple[Part, Part, Part]:
        """To train on, to tune on, and to hold out."""
        cluster = self.clusters.dense
        is_held = self._held_rows(hashed, fresh, _held_count(len(fresh), allowed))
        has = self.runner.subject.head.certainty(hashed.part.y).cpu().numpy() > 0
        for label in np.flatnonzero(has.any(0) & ~has[~is_held].any(0)):  # a rare class is needed to train on
            is_held &= cluster != cluster[has[:, label].argmax()]
        self._bar_seeds(hashed, compress(hashed.seeds, is_held))
        trainable = self._admitted("data", hashed)
        tuning = trainable.only(TUNING_FOLD)
        return trainable, tuning if self._is_worth_tuning_on(len(tuning)) else tuning.only(), hashed.part[is_held]

    def _beside_train(self, hashed: _Hashed, fresh: np.ndarray, train: Labelled) -> tuple[Part, Part, Part]:
        """To train on, to tune on, and to hold out. Nothing of DATA is trained on, nor any test made from it."""
        tuned = round(_TUNING_SHARE * len(fresh))
        count = len(fresh) - tuned if self._is_worth_tuning_on(tuned) else len(fresh)
        is_held = self._held_rows(hashed, fresh, count)
        is_tuning = np.isin(self.clusters.dense, self._fitting(fresh[count:]))
        self._bar_seeds(hashed, hashed.seeds)
        self.counts["data"] = 0
        return self.admit("train", train, train.rows), hashed.part[is_tuning], hashed.part[is_held]

    def _clusters(self, known: Labelled, rows: np.ndarray) -> np.ndarray:
        """Each row's cluster. A few answers do not show which are of one scene, so a small pool is searched whole."""
        source = known.source
        among = np.arange(len(source)) if len(source) <= SMALL_SOURCE else rows
        column = self.cluster if source.can_group_by(self.cluster) else None
        return clusters_among(self.runner, source, among, column, known.y).dense[np.searchsorted(among, rows)]

    def _affordable(self, name: str, known: Labelled, rows: np.ndarray) -> np.ndarray:
        """A sample of the rows that fits in time, for a large network, or else in memory."""
        budget = self.runner.subject.budget
        if has_many_weights(self.runner.subject):
            room = budget.inputs(name, len(rows), _LARGE_SECONDS, least=_LARGE_FEWEST_READ)
        else:
            room = budget.inputs(name, len(rows), megabytes=parts.MOST_MEGABYTES)
        return self.runner.sample(known.source, budget.cut(name, room, _MOST_EXAMPLES), "repair", rows, known.y)

    def _read(self, name: str, known: Labelled, rows: np.ndarray, is_clustered: bool) -> _Hashed:
        runner = self.runner
        source = known.source
        chosen = self._affordable(name, known, rows)
        batch = runner.read(source, chosen, "embedding" if has_many_weights(runner.subject) else "logits")
        hashes = hashes_of(source, batch.rows)
        all_seeds = _seed_hashes(source)
        own = [hashes.get(row, "") for row in batch.rows.tolist()]
        seeds = [all_seeds[row] for row in batch.rows] if all_seeds else own
        y = torch.from_numpy(known.y[batch.rows]).to(batch.logits.device)
        leaders = _leaders(seeds, self._clusters(known, batch.rows) if is_clustered else np.arange(len(seeds)))
        folds = (randomness.uniform(randomness.keys_of(leaders, runner.seed), "fold", 1)[:, 0] * parts.FOLDS).long()
        clusters = Clusters(np.unique(leaders, return_inverse=True)[1])
        part = Part(name, source, batch.rows, y, batch.logits, batch.values, folds.numpy(), clusters)
        return _Hashed(part, own, seeds, dict(zip(own, format_1_hashes(source, batch.rows).values())))

    def _is_allowed(self, hashed: _Hashed) -> np.ndarray:
        return np.array([self._barred.isdisjoint(pair) for pair in zip(hashed.own, hashed.seeds)], bool)

    def _admitted(self, name: str, hashed: _Hashed) -> Part:
        is_allowed = self._is_allowed(hashed)
        self.trained_on.update(compress(hashed.own, is_allowed), compress(hashed.seeds, is_allowed))
        self.counts[name] = self.counts.get(name, 0) + int(is_allowed.sum())
        return hashed.part[is_allowed]
