"""Finding a module's layers, its embedding and its logits, by watching it run."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from sorespot.core.model.layers import Layer
from sorespot.core.model.taps import KINDS, SQUASHES, Watcher

_SETS_WIDTH = ("weights", "norm", "recurrent")
_MOST_OUTPUTS = 2**15  # for each input, of a call that might be the model's last
_LAST_CALLS = 3  # among which a final softmax or sigmoid is sought
_RESHAPES = ("squeeze", "flatten", "view", "reshape")


@dataclass(frozen=True)
class Anatomy:
    layers: tuple[Layer, ...]
    embedding: Layer | None
    squash: int | None
    """The call of a final softmax or sigmoid, whose input is the logits."""
    scores: Tensor
    ending: str | None
    """The final softmax or sigmoid by name, even where it cannot be removed."""
    runs_alone: bool
    """Whether a batch of one keeps its batch axis all the way."""


@dataclass(frozen=True)
class _Call:
    module: str
    operation: str
    input_shape: torch.Size
    shape: torch.Size
    transposed: bool
    """Whether its output's last axis is not the innermost in memory."""
    ends: tuple[Tensor, Tensor] | None
    """Its input and output, where they might be the model's last."""


def discover(module: nn.Module, run: Callable[[Tensor], Tensor], batches: list[Tensor], last: bool) -> Anatomy:
    """The module's anatomy, from a run on each of two batch sizes, which show which axis is the batch.

    `last` says that images have their channels last.
    """
    calls, scores = _watch(module, run, batches[0])
    other_calls, _ = _watch(module, run, batches[-1])
    runs_alone = len(batches) > 1 and _runs_alone(module, run, batches[0][:1], [calls, other_calls])
    squash = _final_squash(calls, scores)
    ending = _script_ending(module) if squash is None else calls[squash].operation
    if [call.operation for call in calls] != [call.operation for call in other_calls]:
        return Anatomy((), None, None, scores, ending, runs_alone)
    if squash is not None:
        ends = calls[squash].ends
        assert ends
        scores = ends[0].reshape(scores.shape).float()
    head = _head(calls[:squash], scores)
    end = squash if head is None else head + 1
    sizes = (len(batches[0]), len(batches[-1]))
    found = dict(_layers(calls, other_calls[:end], sizes, head, last))
    layers = tuple(layer for index, layer in found.items() if index != head)
    embedding = replace(found[head], kind="embedding") if head in found else None
    return Anatomy(layers, embedding, squash, scores, ending, runs_alone)


def _layers(
    calls: list[_Call], other_calls: list[_Call], sizes: tuple[int, int], head: int | None, last: bool
) -> Iterator[tuple[int, Layer]]:
    """Each call that has neurons, by its index, as far as `other_calls` go. The `head`'s are its input."""
    source: _Call | None = None  # the latest call that set the width
    seen: Counter[str] = Counter()
    for index, (call, other) in enumerate(zip(calls, other_calls)):
        kind = KINDS[call.operation]
        shape = call.input_shape if index == head else call.shape
        other_shape = other.input_shape if index == head else other.shape
        batch_axis = next((axis for axis, pair in enumerate(zip(shape, other_shape)) if pair == sizes), None)
        if kind in _SETS_WIDTH and (batch_axis is not None or call.operation != "matmul"):
            source = call
        if batch_axis is None or len(shape) < 2 or "softmax" in call.operation:
            continue
        rest = [axis for axis in range(len(shape)) if axis != batch_axis]
        if call.operation.startswith("conv") or kind == "pool":
            channel_axis = rest[0]
        else:
            reader = next((later for later in calls[index + 1 :] if KINDS[later.operation] in _SETS_WIDTH), None)
            channel_axis = _channel_axis(shape, rest, call, source, reader, last)
        channels_first = (shape[channel_axis], *(shape[axis] for axis in rest if axis != channel_axis))
        stem = f"{call.module}:{call.operation}".lstrip(":")
        seen[stem] += 1
        yield index, Layer(f"{stem}:{seen[stem]}", kind, index, channels_first, batch_axis, channel_axis)


def _channel_axis(
    shape: torch.Size, rest: list[int], call: _Call, source: _Call | None, reader: _Call | None, last: bool
) -> int:
    """The first or last of `rest`: the one as wide as the layer that made the values, else the one that is read."""
    convolved = source is not None and source.operation.startswith("conv")
    width = source.shape[1 if convolved else -1] if source and source.shape else 0
    order = [rest[-1], rest[0]] if last or (source and not convolved) else [rest[0], rest[-1]]
    fitting = [axis for axis in order if shape[axis] == width]
    if len(shape) == 3 and not last:
        if len(fitting) == 2 and source and call.transposed and not source.transposed:
            return order[1]
        if not fitting and reader and not reader.operation.startswith("conv"):
            fitting = [axis for axis in (rest[-1], rest[0]) if shape[axis] == reader.input_shape[-1]]
    return (fitting or order)[0]


def _runs_alone(module: nn.Module, run: Callable[[Tensor], Tensor], one: Tensor, others: list[list[_Call]]) -> bool:
    """Whether a batch of one goes through the same calls as the `others`, where those agree."""
    try:
        alone, _ = _watch(module, run, one)
    except Exception:  # a model may object to a batch of one in any way
        return False
    usual, again, found = ([(call.operation, len(call.shape)) for call in calls] for calls in [*others, alone])
    return found == usual or usual != again


def _watch(module: nn.Module, run: Callable[[Tensor], Tensor], x: Tensor) -> tuple[list[_Call], Tensor]:
    calls: list[_Call] = []

    def note(operation: str, given: Tensor, result: Tensor) -> Tensor:
        ends = (given.clone(), result.clone()) if result.numel() <= len(x) * _MOST_OUTPUTS else None
        transposed = result.ndim == 3 and result.stride(-1) != 1
        calls.append(_Call(path[-1], operation, given.shape, result.shape, transposed, ends))
        return result

    with _module_path(module) as path, torch.no_grad(), Watcher({}, note):
        return calls, run(x)


@contextmanager
def _module_path(root: nn.Module) -> Iterator[list[str]]:
    """A stack whose top is the path of the module that is running."""
    path = [""]

    def leave(*_: Any) -> None:
        path.pop()

    with ExitStack() as hooks:
        for name, module in root.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(lambda *_, name=name: path.append(name)))
                hooks.enter_context(module.register_forward_hook(leave))
        yield path


def _final_squash(calls: list[_Call], scores: Tensor) -> int | None:
    """The index of the softmax or sigmoid that gives the scores, if one does."""
    for index in reversed(range(max(0, len(calls) - _LAST_CALLS), len(calls))):
        call = calls[index]
        if call.operation in SQUASHES and call.ends and call.shape.numel() == scores.numel():
            result = call.ends[1].reshape(scores.shape).float()
            if torch.allclose(result, scores) or torch.allclose(result, scores.exp(), atol=1e-4):
                return index
            if torch.allclose(result.exp(), scores, atol=1e-4):
                return index
    return None


def _script_ending(module: nn.Module) -> str | None:
    """The final softmax or sigmoid of a TorchScript module, which cannot be watched, by its graph."""
    if not isinstance(module, torch.jit.ScriptModule):
        return None
    graph = module.inlined_graph  # its nodes live only as long as it does
    node = next(graph.outputs()).node()
    while (operation := node.kind().removeprefix("aten::").rstrip("_")) in _RESHAPES:
        node = next(node.inputs()).node()
    return operation if operation in SQUASHES else None


def _head(calls: list[_Call], scores: Tensor) -> int | None:
    """The linear layer that gives the scores; with several heads, the one whose output they are."""
    fitting = [
        index
        for index, call in enumerate(calls)
        if KINDS[call.operation] == "weights" and call.shape.numel() == scores.numel()
    ]
    exact = [i for i in fitting if (e := calls[i].ends) and torch.equal(e[1].reshape(scores.shape).float(), scores)]
    return max(exact or fitting, default=None)
