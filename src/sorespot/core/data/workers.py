"""Threads that read ahead of the model. Decoders release the interpreter's lock, so they need no processes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import prod
from pathlib import Path
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
_SLOW_BYTES = 30_000
_SLOW_VALUES = 2**15
"""A smaller file, for a smaller input, is decoded faster than a thread can be handed it."""


def ahead(work: Callable[[T], R], items: Iterable[T], threads: int = 1) -> Iterator[R]:
    """`work` on each, in order. The caller's thread takes the items, and only a few before their turn."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as workers:
        for item in items:
            pending.append(workers.submit(work, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def decoders_for(example: object, shape: tuple[int, ...]) -> int:
    """As many threads as torch may use, where inputs like this one take a while."""
    if isinstance(example, Path):
        size = example.stat().st_size if example.is_file() else 0
    else:
        size = len(example) if isinstance(example, bytes) else 0
    return torch.get_num_threads() if size > _SLOW_BYTES or prod(shape) > _SLOW_VALUES else 1
