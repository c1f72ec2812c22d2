"""A search over many seeds, a chunk at a time."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.hashing import content_hashes
from sorespot.core.data.label_arrays import UNLABELLED, UNSURE, equal, label_groups
from sorespot.core.model import Subject
from sorespot.core.passes import Outputs, Runner
from sorespot.core.search.methods import chosen_search, run_search
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState, Stop
from sorespot.core.store import Records
from sorespot.features.generate.confirming import verified

# Costs are in the seconds of `Budget`, which estimates them from the model's size.
_LOCAL_SECONDS = 10  # a shorter pass over the seeds is not handed to workers
_TRIAL_SECONDS = 0.5  # of a pass over the sample on which the search is chosen
_FEWEST_TRIED = 4
_MOST_TRIED = 16
_CHUNK_SECONDS = 0.05  # of one pass over a chunk's seeds
_MOST_CHUNK_SEEDS = 256
_MOST_CHUNK_VALUES = 2**18
_FEWEST_CHUNK_SEEDS = {"relay": 4, "greedy": 4, "duel": 16}  # in these searches, one seed does not fill a batch


@dataclass(frozen=True)
class Suite:
    """Verified tests, one for each pair of seed and wrong class, in the order of their seeds."""

    tests: Records
    """row (the seed's), grid, length, y, predicted, confidence, distance, seed_mark; a natural change in words, its
    parts and its strength; and the columns of `excitement`."""
    search: str
    seed_rows: np.ndarray
    """Those classified correctly, and so worth searching from, in order."""
    searched: int
    seeds_by_class: Mapping[int, int]
    misclassified: int
    unlabelled: int
    evaluations: int
    seconds: float
    partial: bool

    def __len__(self) -> int:
        return len(self.tests["row"])

    @property
    def seeds(self) -> int:
        return len(self.seed_rows)

    @property
    def labels(self) -> np.ndarray:
        return self.tests["y"]

    @property
    def predicted(self) -> np.ndarray:
        return self.tests["predicted"]

    @property
    def broken_seeds(self) -> int:
        return len(np.unique(self.tests["row"]))

    @property
    def fault_types(self) -> int:
        return len(set(zip(label_groups(self.labels).tolist(), label_groups(self.predicted).tolist())))

    def inputs(self, levels: int, rows: np.ndarray | slice = slice(None)) -> Tensor:
        return torch.from_numpy(self.tests["grid"][rows]) / levels


def _answers(seen: Outputs) -> dict[str, Tensor]:
    predicted = seen.subject.head.decide(seen.logits)
    return {"predicted": predicted, "margin": seen.subject.head.margin(seen.logits, predicted)}


def _search_chunk(
    search: str,
    steps: int | None,
    bound: Bound,
    y: np.ndarray,
    stop: Stop,
    seed: int,
    subject: Subject,
    source: Source,
    rows: np.ndarray,
) -> Records:
    """The verified tests of some seeds. "effort" has one row: the seeds searched, the evaluations and the seconds."""
    batch = source.read(rows)
    started = time.perf_counter()
    truth = torch.from_numpy(y[batch.rows])
    state = SearchState(subject, batch.x, truth, source.keys(batch.rows, seed), bound, stop)
    run_search(search, state, steps)
    seconds = time.perf_counter() - started
    tests = verified(state, batch.lengths)
    owner = tests.pop("owner")
    tests |= {"row": batch.rows[owner], "length": batch.lengths[owner], "y": truth.numpy()[owner]}
    tests["seed_mark"] = np.array(content_hashes(subject.medium, batch.x[owner]), str)
    tests["effort"] = np.array([[len(batch.rows) if state.evaluations else 0, state.evaluations, seconds]])
    return tests | ({"partial": np.ones(1)} if state.cut_short else {})


@dataclass(frozen=True)
class _Seeds:
    """The rows that were offered as seeds, and how the model answers them."""

    offered: np.ndarray
    is_correct: np.ndarray
    margin: np.ndarray
    predicted: np.ndarray
    y: np.ndarray
    """For every row of the source. An offered row without a label has the model's answer."""
    unlabelled: int

    @classmethod
    def of(cls, runner: Runner, source: Source, labels: np.ndarray, rows: np.ndarray) -> "_Seeds":
        if len(rows) <= runner.subject.budget.passes(_LOCAL_SECONDS):
            runner = runner.local
        answers = runner.measure(source, _answers, "seeds", rows)
        rows = answers["row"]
        predicted = answers["predicted"]
        y = labels.copy()
        is_unlabelled = equal(y[rows], UNLABELLED) | equal(y[rows], UNSURE)
        y[rows[is_unlabelled]] = predicted[is_unlabelled]
        return cls(rows, equal(y[rows], predicted), answers["margin"], predicted, y, int(is_unlabelled.sum()))

    @property
    def correct(self) -> np.ndarray:
        return np.asarray(self.offered[self.is_correct])

    def nearest_to_failing_first(self) -> np.ndarray:
        return np.asarray(self.correct[self.margin[self.is_correct].argsort(kind="stable")])

    def searchable_labels(self) -> np.ndarray:
        """`y`, with the model's answer where a label such as `_other` names no output."""
        y = self.y.copy()
        y[self.offered] = np.where(y[self.offered] < 0, self.predicted, y[self.offered])
        return y


def _trial_sample(runner: Runner, source: Source, seeds: _Seeds) -> Outputs:
    """A few seeds, on which the search is chosen."""
    size = min(_MOST_TRIED, max(_FEWEST_TRIED, runner.subject.budget.passes(_TRIAL_SECONDS)))
    among = seeds.correct if len(seeds.correct) else seeds.offered
    return runner.read(source, runner.sample(source, size, "gradients", among, seeds.y))


def _chunk_size(subject: Subject, search: str) -> int:
    """How many seeds are searched together."""
    by_memory = _MOST_CHUNK_VALUES // prod(subject.medium.shape)
    size = max(1, min(_MOST_CHUNK_SEEDS, by_memory, subject.budget.passes(_CHUNK_SECONDS)))
    if search not in _FEWEST_CHUNK_SEEDS:
        return size
    size = max(size, _FEWEST_CHUNK_SEEDS[search])
    if subject.device.type != "cpu":  # the batch empties as seeds finish
        size = max(size, min(_MOST_CHUNK_SEEDS, 2 * subject.encoder.batch_size))
    return size


def _until_stopped(chunks: Iterable[Records], size: int, seeds: int, stop: Stop) -> tuple[list[Records], bool]:
    """The chunks that were searched before `stop`, and whether it cut the search short."""
    parts = []
    cut_short = False
    for part in chunks:
        cut_short |= part.pop("partial", None) is not None
        parts.append(part)
        if stop and len(parts) * size < seeds:
            return parts, True
    return parts, cut_short


def _suite_of(parts: list[Records], search: str, seeds: _Seeds, rows: np.ndarray, cut_short: bool) -> Suite:
    tests = {name: np.concatenate([part[name] for part in parts]) for name in parts[0] if name != "partial"}
    searched, evaluations, seconds = tests.pop("effort").sum(0).tolist()
    order = tests["row"].argsort(kind="stable")
    return Suite(
        tests={name: values[order] for name, values in tests.items()},
        search=search,
        seed_rows=np.sort(rows),
        searched=int(searched),
        seeds_by_class=Counter(label_groups(seeds.searchable_labels()[rows]).tolist()),
        misclassified=int((~seeds.is_correct).sum()),
        unlabelled=seeds.unlabelled,
        evaluations=int(evaluations),
        seconds=seconds,
        partial=cut_short,
    )


def run_campaign(
    runner: Runner,
    source: Source,
    labels: np.ndarray,
    rows: np.ndarray,
    bound: Bound,
    method: str,
    steps: int | None = None,
    stop: Stop | None = None,
) -> Suite:
    """Search from each of the `rows` that the model gets right. One without a label is taken at its prediction."""
    subject = runner.subject
    stop = Stop() if stop is None else stop
    seeds = _Seeds.of(runner, source, labels, rows)
    y = seeds.searchable_labels()
    sample = _trial_sample(runner, source, seeds)
    search = chosen_search(method, SearchState(subject, sample.x, torch.from_numpy(y[sample.rows]), sample.keys, bound))

    may_run_out = stop.deadline < float("inf")
    queue = seeds.nearest_to_failing_first() if may_run_out else seeds.correct
    size = _chunk_size(subject, search)
    job = partial(_search_chunk, search, steps, bound, y, stop, runner.seed)
    key = runner.cache_key([source], y, search, steps, bound)
    with stop.on_interrupt():
        chunks = runner.chunks(source, job, "searching", queue, size, key) if len(queue) else []
        parts, cut_short = _until_stopped(chunks, size, len(queue), stop)
    if not parts:  # a search that stops at once gives the columns, with no tests
        parts = [_search_chunk(search, steps, bound, y, Stop(0), runner.seed, subject, source, sample.rows)]
    return _suite_of(parts, search, seeds, queue, cut_short)
