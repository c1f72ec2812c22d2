"""Cutting a network in two, so that the layers before the cut need see each input only once."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sorespot.core.model.subject import Subject
from sorespot.core.model.torch_encoder import TorchEncoder

_PROBES = 3
_TOLERANCE = 1e-3


class FirstUses(TorchFunctionMode):
    """Numbers the parameters, by their ids, in the order in which a pass first uses them."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[int, int] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in (*args, *(kwargs or {}).values()):
            if isinstance(value, nn.Parameter):
                self.places.setdefault(id(value), len(self.places))
        return func(*args, **kwargs or {})


@dataclass(frozen=True)
class Cut:
    """The input of a submodule."""

    part: str

    def trace(self, subject: Subject, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of these inputs, and what reaches the cut from them."""
        seen: list[Tensor] = []
        part = subject.encoder.module.get_submodule(self.part)
        with part.register_forward_pre_hook(lambda _, given: seen.append(given[0].clone())):
            logits = subject.logits(x)
        return logits, torch.cat(seen)[: len(x)]

    def values(self, subject: Subject, x: Tensor) -> Tensor:
        return self.trace(subject, x)[1]

    def embed(self, subject: Subject, values: Tensor) -> tuple[Tensor, Tensor]:
        """As `Subject.embed`, from the cut on."""
        assert isinstance(subject.encoder, TorchEncoder)
        outputs, embedding = subject.encoder.outputs_from(self.part, values)
        logits = subject.head.logits(outputs)
        return logits, logits - logits.mean(1, keepdim=True) if embedding is None else embedding

    def is_clean(self, subject: Subject) -> bool:
        """Whether the network can be resumed here. Not where a path bypasses it, or it holds on to its batch size."""
        x = subject.medium.probes(_PROBES)
        try:
            with torch.no_grad():
                resumed = self.embed(subject, self.values(subject, x))
        except Exception:  # a model may object to the change of size in any way
            return False
        pairs = zip(resumed, subject.embed(x))
        return all(a.shape == b.shape and torch.allclose(a, b, atol=_TOLERANCE, rtol=_TOLERANCE) for a, b in pairs)


@dataclass(frozen=True)
class Entrance:
    """Where a pass first enters a submodule."""

    cut: Cut
    used: int
    """How many parameters the pass has used by then."""
    shape: tuple[int, ...]
    """Of what it brings, without the batch. Empty unless that is a tensor."""


def entrances(subject: Subject) -> tuple[list[Entrance], dict[int, int]]:
    """In the order of a pass; and each parameter's place in that order, by its id."""
    entered: dict[str, Entrance] = {}
    uses = FirstUses()

    def note(name: str, _: nn.Module, given: tuple[object, ...]) -> None:
        shape = tuple(given[0].shape[1:]) if given and isinstance(given[0], Tensor) else ()
        entered.setdefault(name, Entrance(Cut(name), len(uses.places), shape))

    with ExitStack() as hooks, uses:
        for name, part in subject.encoder.module.named_modules():
            if not isinstance(part, torch.jit.ScriptModule):
                hooks.enter_context(part.register_forward_pre_hook(partial(note, name)))
        subject.logits(subject.medium.probes(1))
    return list(entered.values()), uses.places
