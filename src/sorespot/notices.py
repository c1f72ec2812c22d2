"""Warnings and progress bars, so that algorithms need not know who is watching."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


@dataclass
class _Listener:
    quiet: bool
    warnings: list[str] = field(default_factory=list)


_listener: ContextVar[_Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(quiet: bool) -> Iterator[list[str]]:
    """Collect the warnings given inside the block."""
    listener = _Listener(quiet)
    token = _listener.set(listener)
    try:
        yield listener.warnings
    finally:
        _listener.reset(token)


def warn(message: str) -> None:
    listener = _listener.get() or _Listener(quiet=False)
    if message not in listener.warnings:
        listener.warnings.append(message)
        logging.getLogger("sorespot").warning("warning: %s", message)


def track(steps: Iterable[T], task: str, total: int | None = None) -> Iterable[T]:
    listener = _listener.get()
    if listener is None or listener.quiet:
        return steps
    return tqdm(steps, task, total, leave=False, delay=1, disable=None)
