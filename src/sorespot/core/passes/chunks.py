"""Running a job over a source, chunk by chunk, and keeping each finished chunk."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from sorespot.core import notices, randomness, store
from sorespot.core.data import Source
from sorespot.core.data.sampling import stratified_order
from sorespot.core.model.devices import is_out_of_memory, release_memory
from sorespot.core.predictor import Predictor
from sorespot.core.store import Records

P = TypeVar("P", bound=Predictor)
_BATCHES_IN_A_CHUNK = 2
_FEWEST_IN_A_CHUNK = 16

Job = Callable[[Any, Source, np.ndarray], Records]
"""From a model and some rows to their records, which have the rows that they describe under "row"."""


class Workers(Protocol):
    def map(self, job: Job, source: Source, chunks: Mapping[int, np.ndarray]) -> Iterator[tuple[int, Records]]:
        """Each chunk's number and `run_chunk` records, in any order."""


def joined(parts: Sequence[Records]) -> Records:
    filled = [part for part in parts if len(part["row"])] or parts[:1]
    return {key: np.concatenate([part[key] for part in filled]) for key in filled[0]}


def _within_memory(subject: Predictor, compute: Callable[[], Records]) -> Records:
    while True:
        try:
            return compute()
        except Exception as error:
            if not is_out_of_memory(error) or subject.batch_size == 1:
                raise
        release_memory()  # only here, since the error held on to the batch
        subject.halve_batch_size()
        notices.warn("memory ran out, so the batch size was halved. --batch-size sets it.")


def run_chunk(job: Job, subject: Predictor, source: Source, rows: np.ndarray) -> Records:
    """The job's records, and what the source noticed while reading: that must outlive this process too."""
    subject = subject.reader_of(source)
    return _within_memory(subject, partial(job, subject, source, rows)) | _noticed(source, rows)


def _noticed(source: Source, rows: np.ndarray, tag: object = "") -> Records:
    skipped, cut = (np.intersect1d(rows, list(noted)) if noted else rows[:0] for noted in (source.skipped, source.cut))
    reasons = np.array([source.skipped[row] for row in skipped], str)
    return {f"_skipped{tag}": skipped, f"_reasons{tag}": reasons, f"_cut{tag}": cut}


def _hand_back(records: Records, source: Source, tag: object = "") -> None:
    source.skipped |= dict(zip(records.pop(f"_skipped{tag}").tolist(), records.pop(f"_reasons{tag}").tolist()))
    source.cut.update(records.pop(f"_cut{tag}").tolist())


@dataclass(frozen=True)
class ChunkRunner(Generic[P]):
    subject: P
    seed: int = 0
    cached: bool = False
    workers: Workers | None = None

    @property
    def local(self) -> Self:
        """For small jobs, which are not worth sending anywhere."""
        return replace(self, workers=None)

    def sample(
        self, source: Source, count: int, purpose: str, among: np.ndarray | None = None, y: np.ndarray | None = None
    ) -> np.ndarray:
        """Up to `count` rows at random, in order. With `y`, the class of every row of the source, it is stratified."""
        rows = np.arange(len(source)) if among is None else among
        if len(rows) <= count:
            return rows
        generator = np.random.default_rng(randomness.keys_of([purpose], self.seed))
        if y is None or (y[rows] == y[rows[0]]).all():
            return np.sort(generator.choice(rows, count, replace=False))
        return np.sort(rows[stratified_order(y[rows], generator)[:count]])

    def cache_key(self, sources: Iterable[Source | None], *options: object) -> str | None:
        """None where the work must not be cached."""
        return self._key(sources, self.subject.precision, *options)

    def _key(self, sources: Iterable[Source | None], *options: object) -> str | None:
        if not self.cached or not self.subject.is_cacheable:
            return None
        prints = ["" if source is None else source.fingerprint for source in sources]
        return None if None in prints else store.fingerprint(self.subject.behaviour, self.seed, prints, *options)

    def once(self, key: str | None, compute: Callable[[], Records], sources: Sequence[Source]) -> Records:
        """`compute`, which reads `sources`, or what it gave before under this key."""
        if key is None:
            return _within_memory(self.subject, compute)
        if (records := store.recall(key)) is None:
            with notices.skips() as skips:
                records = _within_memory(self.subject, compute)
            records["_not_checked"] = np.array(list(skips.items()), str)
            for tag, source in enumerate(sources):
                records |= _noticed(source, np.arange(len(source)), tag)
            store.remember(key, records)
        for check, reason in records.pop("_not_checked").tolist():
            notices.skip(check, reason)
        for tag, source in enumerate(sources):
            _hand_back(records, source, tag)
        return records

    def chunks(
        self, source: Source, job: Job, task: str, rows: np.ndarray, size: int, key: str | None = None
    ) -> Iterator[Records]:
        """Each chunk's records, in order. With a `key`, finished chunks are kept and reused."""
        chunks = dict(enumerate(np.split(rows, range(size, len(rows), size))))
        names = {number: key and store.fingerprint(key, task, chunk) for number, chunk in chunks.items()}
        missing = {n: chunk for n, chunk in chunks.items() if not ((name := names[n]) and store.holds(name))}
        remote = self.workers.map(job, source, missing) if self.workers and missing else None
        arrived: dict[int, Records] = {}

        def keep(number: int, records: Records) -> None:
            arrived[number] = records
            passing = "partial" in records or any("memory" in reason for reason in records["_reasons"])
            if (name := names[number]) and not passing:
                store.remember(name, records)

        for number in notices.track(chunks, task):
            if number not in missing and (recalled := store.recall(names[number] or "")):
                arrived[number] = recalled
            while remote and number in missing and number not in arrived:
                keep(*next(remote))
            if number not in arrived:
                keep(number, run_chunk(job, self.subject, source, chunks[number]))
            records = arrived.pop(number)
            _hand_back(records, source)
            yield records
        if remote:
            next(remote, None)

    def block_rows(self) -> int:
        """How many rows are worth keeping as one piece of work."""
        return max(_FEWEST_IN_A_CHUNK, _BATCHES_IN_A_CHUNK * self.subject.batch_size)

    def chunk_size(self, rows: np.ndarray) -> int:
        """Even a small pool should reach every worker."""
        size = self.block_rows()
        return max(64, min(size, len(rows) // 8)) if self.workers else size

    def run(
        self,
        source: Source,
        job: Job,
        task: str,
        rows: np.ndarray | None = None,
        key: str | None = None,
        size: int | None = None,
    ) -> Records:
        rows = np.arange(len(source)) if rows is None else rows
        records = joined(list(self.chunks(source, job, task, rows, size or self.chunk_size(rows), key)))
        if not len(records["row"]):
            raise source.nothing_readable()
        return records
