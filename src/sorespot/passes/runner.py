"""Running a job over a source, chunk by chunk, and keeping each finished chunk."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Protocol

import numpy as np
from torch import Tensor

from sorespot import chance, notices, store
from sorespot.data import Batch, Source
from sorespot.data.sampling import stratified_order
from sorespot.model import Subject
from sorespot.passes.answering import answerable, attempted, is_out_of_memory
from sorespot.store import Records

MOST_CHUNK_ROWS = 2**14

Job = Callable[[Subject, Source, np.ndarray], Records]
"""From some rows to their records, which have the rows that they describe under "row"."""
Measure = Callable[[Subject, Tensor, np.ndarray], Mapping[str, Tensor]]
"""From a batch of inputs, and their random keys, to a few numbers for each."""


class Workers(Protocol):
    def map(self, job: Job, source: Source, chunks: Mapping[int, np.ndarray]) -> Iterator[tuple[int, Records]]:
        """Each chunk's number and `run_chunk` records, in any order."""


def joined(parts: Sequence[Records]) -> Records:
    filled = [part for part in parts if len(part["row"])] or parts[:1]
    return {key: np.concatenate([part[key] for part in filled]) for key in filled[0]}


def _within_memory(subject: Subject, compute: Callable[[], Records]) -> Records:
    while True:
        try:
            return compute()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or subject.batch_size == 1:
                raise
            subject.batch_size //= 2
            notices.warn("memory ran out, so the batch size was halved. --batch-size sets it.")


def run_chunk(job: Job, subject: Subject, source: Source, rows: np.ndarray) -> Records:
    """The job's records, and what the source noticed while reading: that must outlive this process too."""
    return _within_memory(subject, partial(job, subject, source, rows)) | _noticed(source, rows)


def _noticed(source: Source, rows: np.ndarray, tag: object = "") -> Records:
    skipped, cut = (np.intersect1d(rows, list(noted)) if noted else rows[:0] for noted in (source.skipped, source.cut))
    reasons = np.array([source.skipped[row] for row in skipped], str)
    return {f"_skipped{tag}": skipped, f"_reasons{tag}": reasons, f"_cut{tag}": cut}


def _hand_back(records: Records, source: Source, tag: object = "") -> None:
    source.skipped |= dict(zip(records.pop(f"_skipped{tag}").tolist(), records.pop(f"_reasons{tag}").tolist()))
    source.cut.update(records.pop(f"_cut{tag}").tolist())


def each_batch(measure: Measure, seed: int) -> Job:
    return partial(_measure_batches, measure, seed)


def _measure_batches(measure: Measure, seed: int, subject: Subject, source: Source, rows: np.ndarray) -> Records:
    parts: list[Records] = [{"row": rows[:0]}]

    def work(batch: Batch) -> dict[str, Tensor]:
        return dict(measure(subject, batch.x.to(subject.device), source.keys(batch.rows, seed)))

    for batch in source.batches(rows, subject.read_size):
        batch, measured = attempted(subject, source, batch, work)
        parts.append({"row": batch.rows} | {name: values.cpu().numpy() for name, values in measured.items()})
    return joined(parts)


@dataclass(frozen=True)
class Runner:
    subject: Subject
    seed: int = 0
    cached: bool = False
    workers: Workers | None = None

    @property
    def local(self) -> "Runner":
        """For small jobs, which are not worth sending anywhere."""
        return replace(self, workers=None)

    def keys(self, source: Source, rows: np.ndarray) -> np.ndarray:
        return source.keys(rows, self.seed)

    def sample(
        self, source: Source, count: int, purpose: str, among: np.ndarray | None = None, y: np.ndarray | None = None
    ) -> np.ndarray:
        """Up to `count` rows at random, in order. With `y`, the class of every row of the source, it is stratified."""
        rows = np.arange(len(source)) if among is None else among
        if len(rows) <= count:
            return rows
        generator = np.random.default_rng(chance.keys_of([purpose], self.seed))
        if y is None or y[rows].min() == y[rows].max():
            return np.sort(generator.choice(rows, count, replace=False))
        return np.sort(rows[stratified_order(y[rows], generator)[:count]])

    def read(self, source: Source, rows: np.ndarray) -> Batch:
        """Those of the rows that can be read, and that the model can answer."""
        batch = answerable(self.subject, source, source.read(rows))
        if len(rows) and not len(batch.rows):
            raise source.nothing_readable()
        return replace(batch, x=batch.x.to(self.subject.device))

    def affordable(self, most: int, least: int = 16, megabytes: int = 256) -> int:
        """How many inputs may be held in memory together."""
        return max(least, min(most, megabytes * 2**18 // prod(self.subject.medium.shape)))

    def cache_key(self, sources: Iterable[Source | None], *options: object) -> str | None:
        """None where the work must not be cached."""
        if not self.cached or self.subject.random_outputs:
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

    def measure(
        self, source: Source, measure: Measure, task: str, rows: np.ndarray | None = None, key: str | None = None
    ) -> Records:
        """Records for all the readable rows."""
        return self.run(source, each_batch(measure, self.seed), task, rows, key)

    def run(
        self, source: Source, job: Job, task: str, rows: np.ndarray | None = None, key: str | None = None
    ) -> Records:
        rows = np.arange(len(source)) if rows is None else rows
        size = max(64, min(MOST_CHUNK_ROWS, 2**24 // prod(self.subject.medium.shape)))
        if self.workers:  # even a small pool should reach every worker
            size = max(64, min(size, len(rows) // 8))
        records = joined(list(self.chunks(source, job, task, rows, size, key)))
        if not len(records["row"]):
            raise source.nothing_readable()
        return records
