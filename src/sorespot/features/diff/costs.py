"""Each model's size and speed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sorespot.core import notices
from sorespot.core.model import Subject
from sorespot.core.model.checkpoints import file_and_key
from sorespot.features.diff.versions import Version

_MOST_IN_BATCH = 64
_FEWEST_ROUNDS = 2  # of timing
_MOST_ROUNDS = 10
_SECONDS = 2.0  # after which no further round starts


@dataclass(frozen=True)
class Cost:
    file_bytes: int | None
    """Of the files that hold its weights."""
    parameters: int | None
    """Where torch can count them."""
    seconds_per_input: float
    seconds_alone: float
    """For a batch of one."""


def _file_bytes(subject: Subject) -> int | None:
    path = file_and_key(subject.card.weights or subject.card.model or "\0")[0]
    if not (subject.card.weights or subject.card.model) or not path.exists():
        return None
    if path.is_dir():
        files = list(path.glob("*.safetensors")) or list(path.glob("*.bin"))
    else:
        files = [path, *path.parent.glob(f"{path.name}[._]data")]  # ONNX may keep its weights beside the graph
    return sum(file.stat().st_size for file in files) or None


def _parameters(subject: Subject) -> int | None:
    module = subject.encoder.module
    if any("_packed_params" in name for name in module.state_dict()):  # quantised layers hide theirs
        return None
    return sum(parameter.numel() for parameter in module.parameters()) or None


def _seconds(subject: Subject, x: Tensor) -> float:
    started = time.perf_counter()
    subject.logits(x).cpu()
    return (time.perf_counter() - started) / len(x)


def costs_of(versions: Sequence[Version], answered: Sequence[np.ndarray]) -> list[Cost]:
    """The models take turns, and each one's best time counts, so that a busy machine slows neither alone."""
    if lacks := [lack for version in versions if (lack := version.subject.encoder.lacks.get("new inputs"))]:
        notices.skip("size and speed", lacks[0])
        return []
    batches = [
        (v.subject, v.source.read(rows[: min(v.subject.encoder.batch_size, _MOST_IN_BATCH)]).x)
        for v, rows in zip(versions, answered)
    ]
    times: list[list[tuple[float, float]]] = []
    deadline = time.perf_counter() + _SECONDS
    while len(times) < _FEWEST_ROUNDS or (len(times) < _MOST_ROUNDS and time.perf_counter() < deadline):
        times.append([(_seconds(subject, x), _seconds(subject, x[:1])) for subject, x in batches])
    best = np.min(times, 0).tolist()
    return [Cost(_file_bytes(v.subject), _parameters(v.subject), *seconds) for v, seconds in zip(versions, best)]
