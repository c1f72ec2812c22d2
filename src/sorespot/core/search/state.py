"""The state that every search shares: the seeds, the space, and the failures found so far."""

import copy
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.model import Subject
from sorespot.core.search.spaces import Bound

CLEAR_LEAD = 1e-3
"""A failure must outlast the rounding differences between batch sizes and machines."""


@dataclass
class Stop:
    deadline: float = float("inf")
    interrupted: bool = False

    def __bool__(self) -> bool:
        return self.interrupted or time.time() > self.deadline

    @contextmanager
    def on_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C ends the search at its next step. A second one interrupts as usual."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def note(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        previous = signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


@dataclass(frozen=True)
class Find:
    x: Tensor
    position: Tensor | None

    @property
    def strength(self) -> float:
        """The largest share of its range that any of its changes takes."""
        return 1.0 if self.position is None else float(self.position.abs().max())


class SearchState:
    def __init__(
        self, subject: Subject, seeds: Tensor, y: Tensor, keys: np.ndarray, bound: Bound, stop: Stop | None = None
    ) -> None:
        self.subject = subject
        self.head = subject.head
        self.keys = keys
        self.seeds = seeds.to(subject.device)
        self.y = y.to(subject.device)
        self.space = bound.around(subject.medium, self.seeds, keys)
        self.everyone = torch.arange(len(y), device=subject.device)
        self.found = torch.zeros(len(y), self.head.failure_modes, dtype=torch.bool, device=subject.device)
        self.finds: dict[tuple[int, int], Find] = {}
        """The first failure for each pair of seed and way to fail."""
        self.alone: Tensor | None = None
        """What each natural change does by itself, once that has been tried."""
        self.evaluations = 0
        self.cut_short = False
        self._stop = stop

    def steps(self, count: int) -> Iterator[int]:
        for step in range(count):
            if self._stop:
                self.cut_short = True
                return
            yield step

    @contextmanager
    def within(self, reach: float) -> Iterator["SearchState"]:
        """For a further search, of that part of the ranges. Its finds then replace those that are stronger."""
        further = copy.copy(self)
        further.space = copy.copy(self.space)
        further.space.lower = reach * self.space.lower
        further.space.upper = reach * self.space.upper
        further.found = torch.zeros_like(self.found)
        further.finds = {}
        yield further
        self.found |= further.found
        for pair, find in further.finds.items():
            if pair not in self.finds or find.strength < self.finds[pair].strength:
                self.finds[pair] = find
        self.evaluations = further.evaluations
        self.cut_short = further.cut_short

    def generators(self, purpose: str) -> list[np.random.Generator]:
        """One for each seed, so that its search does not depend on its batch."""
        return [np.random.default_rng(key) for key in randomness.salted(self.keys, purpose)]

    def draw(self, generators: list[np.random.Generator], count: int) -> Tensor:
        """(seeds, count, dimensions) uniform draws from [0, 1)."""
        draws = [generator.random((count, len(self.space.upper)), np.float32) for generator in generators]
        return torch.from_numpy(np.stack(draws)).to(self.subject.device)

    def scatter(self, generators: list[np.random.Generator], count: int) -> Tensor:
        return self.space.lower.lerp(self.space.upper, self.draw(generators, count))

    def evaluate(self, owner: Tensor, positions: Tensor) -> Tensor:
        """The logits at these positions. Failures among them are kept."""
        x = self.space.inputs(owner, positions)
        logits = self.subject.logits(x)
        self.offer(owner, x, logits, positions)
        return logits

    def fails(self, owner: Tensor, logits: Tensor) -> Tensor:
        return self.head.margin(logits, self.y[owner]) < -CLEAR_LEAD

    def offer(self, owner: Tensor, x: Tensor, logits: Tensor, positions: Tensor | None = None) -> None:
        self.evaluations += len(x)
        mode = self.head.failure_mode(logits, self.y[owner])
        new = self.fails(owner, logits) & ~self.found[owner, mode]
        rows = new.nonzero()[:, 0]
        self.found[owner[rows], mode[rows]] = True
        for row, seed, way in torch.stack([rows, owner[rows], mode[rows]], 1).tolist():
            if (seed, way) not in self.finds:
                self.finds[seed, way] = Find(x[row].clone(), None if positions is None else positions[row].clone())
