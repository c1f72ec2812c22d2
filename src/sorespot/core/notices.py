"""Warnings, progress bars and the record of what was not checked, so that algorithms need not know who is watching."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


@dataclass
class Notices:
    quiet: bool
    warnings: list[str] = field(default_factory=list)
    not_checked: dict[str, str] = field(default_factory=dict)
    """A check's name, to the reason why it was skipped or cut short."""


_current: ContextVar[Notices | None] = ContextVar("notices", default=None)


@contextmanager
def listening(quiet: bool) -> Iterator[Notices]:
    """Collect what is noticed inside the block."""
    token = _current.set(notices := Notices(quiet))
    try:
        yield notices
    finally:
        _current.reset(token)


def warn(message: str) -> None:
    notices = _current.get() or Notices(quiet=False)
    if message not in notices.warnings:
        notices.warnings.append(message)
        logging.getLogger("sorespot").warning("warning: %s", message)


def announce(message: str) -> None:
    """Say what is about to happen, even in a quiet run. It is no part of the result."""
    logging.getLogger("sorespot").warning("%s", message)


def skip(check: str, reason: str) -> None:
    """Record a check that was skipped, cut short or replaced by a fallback. It is shown beside the verdict."""
    if notices := _current.get():
        notices.not_checked.setdefault(check, reason.rstrip("."))


def forget(check: str) -> None:
    """Take back a `skip`, where the check was made after all."""
    if notices := _current.get():
        notices.not_checked.pop(check, None)


@contextmanager
def skips() -> Iterator[dict[str, str]]:
    """Collect what is skipped inside the block, so that it can be cached with the work and told again."""
    outer = _current.get() or Notices(quiet=True)
    token = _current.set(inner := Notices(outer.quiet, outer.warnings))
    try:
        yield inner.not_checked
    finally:
        _current.reset(token)


def track(steps: Iterable[T], task: str, total: int | None = None) -> Iterable[T]:
    notices = _current.get()
    if notices is None or notices.quiet:
        return steps
    return tqdm(steps, task, total, leave=False, delay=1, disable=None)
