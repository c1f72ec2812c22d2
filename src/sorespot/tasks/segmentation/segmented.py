"""One pass of a segmenter over pictures. It keeps counts and a small mask of each, and never the scores."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from sorespot.core.data import Source
from sorespot.core.data.workers import ahead
from sorespot.core.medium import encoded
from sorespot.core.passes import ChunkRunner, joined
from sorespot.core.store import Records
from sorespot.tasks.segmentation.counts import against_truth, without_truth
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.data.masks import IGNORED, resized
from sorespot.tasks.segmentation.models.segmenter import Answer, Segmenter, grid_size

SegmenterRunner = ChunkRunner[Segmenter]
SHOWN_SIDE = 320


def _small_png(answer: Answer | None) -> bytes:
    if not answer:
        return b""
    return encoded(Image.fromarray(resized(answer.mask, grid_size(answer.mask.shape[::-1], SHOWN_SIDE))), "PNG")


def in_classes_of(pictures: Pictures, segmenter: Segmenter, answer: Answer | None) -> Answer | None:
    """In the data's order of the classes. The model's own class for ignored pixels is no answer."""
    if not answer:
        return None
    answer = answer.reordered(segmenter.order_among(pictures.coding.names))
    if (unjudged := pictures.coding.unjudged_class) is None:
        return answer
    return Answer(np.where(answer.mask == unjudged, np.uint8(IGNORED), answer.mask), answer.probabilities)


def _each(segmenter: Segmenter, pictures: Pictures, rows: list[int], is_judged: bool) -> Iterator[dict[str, Any]]:
    classes = len(pictures.coding.names)
    for row, truth in zip(rows, ahead(pictures.truth, rows) if is_judged else [None] * len(rows)):
        own_size = pictures.sizes[row].tolist() if pictures.sizes[row].all() else None
        size = own_size if truth is None else truth.shape[::-1]
        answer = in_classes_of(pictures, segmenter, segmenter.answer(pictures, row, size))
        common = {"row": row, "answered": bool(answer), "shown": _small_png(answer)}
        if truth is not None:
            yield common | against_truth(truth, answer, classes)
        elif answer:
            yield common | without_truth(answer, classes)


def stacked(each: list[dict[str, Any]]) -> Records:
    return {key: np.array([one[key] for one in each]) for key in each[0]} if each else {"row": np.zeros(0, int)}


def _judged(segmenter: Segmenter, pictures: Source, rows: np.ndarray) -> Records:
    assert isinstance(pictures, Pictures)
    return stacked(list(_each(segmenter, pictures, rows.tolist(), is_judged=True)))


def _unjudged(segmenter: Segmenter, pictures: Source, rows: np.ndarray) -> Records:
    assert isinstance(pictures, Pictures)
    return stacked(list(_each(segmenter, pictures, rows.tolist(), is_judged=False)))


@dataclass(frozen=True)
class Segmented:
    runner: SegmenterRunner
    pictures: Pictures
    records: Records
    """In the order of the rows. `counts.py` says what they hold."""

    @classmethod
    def of(cls, runner: SegmenterRunner, pictures: Pictures, rows: np.ndarray, is_judged: bool = True) -> "Segmented":
        """Judged rows all have masks, and each gets a record. Other rows get one only if they are answered."""
        key = runner.cache_key([pictures], is_judged and pictures.masks_key(), pictures.coding)
        job = _judged if is_judged else _unjudged
        records = joined(list(runner.chunks(pictures, job, "segmenting", rows, runner.chunk_size(rows), key)))
        if not np.any(records.get("answered", False)):
            raise pictures.nothing_readable()
        return cls(runner, pictures, records)

    @property
    def rows(self) -> np.ndarray:
        return self.records["row"]

    @property
    def names(self) -> tuple[str, ...]:
        return self.pictures.coding.names

    def __getitem__(self, chosen: np.ndarray) -> "Segmented":
        return Segmented(self.runner, self.pictures, {key: values[chosen] for key, values in self.records.items()})

    def shown_mask(self, row: int) -> np.ndarray | None:
        """The model's mask of that row, made small."""
        content = self.records["shown"][np.searchsorted(self.rows, row)]
        return np.asarray(Image.open(io.BytesIO(content))) if content else None
