"""A search over many seeds, a chunk at a time."""

import time
from collections import Counter
from collections.abc import Mapping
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


def _standing(seen: Outputs) -> dict[str, Tensor]:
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
    """Seeds without a label are taken at the model's own prediction."""
    subject = runner.subject
    stop = Stop() if stop is None else stop
    standing = (runner if len(rows) > subject.budget.passes(10) else runner.local).measure(
        source, _standing, "seeds", rows
    )
    rows = standing["row"]
    y = labels.copy()
    unlabelled = equal(y[rows], UNLABELLED) | equal(y[rows], UNSURE)
    y[rows[unlabelled]] = standing["predicted"][unlabelled]
    correct = equal(y[rows], standing["predicted"])
    seeds = rows[correct]

    tried = min(16, max(4, subject.budget.passes(0.5)))
    sample = runner.read(source, runner.sample(source, tried, "gradients", seeds if len(seeds) else rows, y))
    y[rows] = np.where(y[rows] < 0, standing["predicted"], y[rows])  # `_other` names no output
    search = chosen_search(method, SearchState(subject, sample.x, torch.from_numpy(y[sample.rows]), sample.keys, bound))
    if stop.deadline < float("inf"):  # time may run out, so the seeds nearest to failing go first
        seeds = seeds[standing["margin"][correct].argsort(kind="stable")]
    size = max(1, min(256, 2**18 // prod(subject.medium.shape), subject.budget.passes(0.05)))
    if search in ("relay", "greedy", "duel"):  # one seed alone does not fill a batch
        size = max(size, 16 if search == "duel" else 4)
        if subject.device.type != "cpu":  # and it empties as seeds finish
            size = max(size, min(256, 2 * subject.encoder.batch_size))
    job = partial(_search_chunk, search, steps, bound, y, stop, runner.seed)
    key = runner.cache_key([source], y, search, steps, bound)
    parts = []
    cut_short = False
    with stop.on_interrupt():
        chunks = runner.chunks(source, job, "searching", seeds, size, key) if len(seeds) else []
        for part in chunks:
            cut_short |= part.pop("partial", None) is not None
            parts.append(part)
            if stop and len(parts) * size < len(seeds):
                cut_short = True
                break
    if not parts:
        parts = [_search_chunk(search, steps, bound, y, Stop(0), runner.seed, subject, source, sample.rows)]
    tests = {name: np.concatenate([part[name] for part in parts]) for name in parts[0] if name != "partial"}
    searched, evaluations, seconds = tests.pop("effort").sum(0).tolist()
    order = tests["row"].argsort(kind="stable")
    return Suite(
        {name: values[order] for name, values in tests.items()},
        search,
        np.sort(seeds),
        int(searched),
        Counter(label_groups(y[seeds]).tolist()),
        int((~correct).sum()),
        int(unlabelled.sum()),
        int(evaluations),
        seconds,
        cut_short,
    )
