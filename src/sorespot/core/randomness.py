"""Randomness that belongs to an input: the same whatever batch or worker it lands in."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(state: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


@contextmanager
def seeded(seed: int, device: torch.device | str) -> Iterator[None]:
    """torch's own randomness, put back afterwards. No other GPU is touched, since a stale driver fails at that."""
    gpus = [torch.device(device).index or 0] if torch.device(device).type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        for generator in [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]:
            generator.manual_seed(seed)
        yield


def keys_of(ids: Iterable[str], seed: int) -> np.ndarray:
    return salted(np.fromiter(map(_hash, ids), np.uint64), f"seed {seed}")


def salted(keys: np.ndarray, purpose: str) -> np.ndarray:
    """Keys whose draws are independent of those of `keys`."""
    return _mix(keys + np.uint64(_hash(purpose) << 32))


def uniform(keys: np.ndarray, purpose: str, count: int) -> Tensor:
    """(inputs, count) draws from [0, 1)."""
    counters = np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN
    bits = _mix(salted(keys, purpose)[:, None] + counters) >> np.uint64(40)
    return torch.from_numpy(bits.astype(np.float32) / np.float32(2**24))


@cache
def _noise_tape(length: int) -> Tensor:
    return torch.randn(2**16 + length, generator=torch.Generator().manual_seed(length))


def noise(die: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(inputs, *shape) normal noise, cut from one long tape: far cheaper than a hash for each value."""
    length = int(np.prod(shape))
    windows = _noise_tape(length).unfold(0, length, 1)
    return windows[(die.cpu() * 2**16).long()].reshape(-1, *shape).to(die.device)


@cache
def _projection(width: int, narrower: int) -> Tensor:
    return torch.randn(width, narrower, generator=torch.Generator().manual_seed(0))


def projected(points: Tensor, width: int) -> Tensor:
    """At random, if they are wider."""
    return points @ _projection(points.shape[1], width).to(points) if points.shape[1] > width else points
