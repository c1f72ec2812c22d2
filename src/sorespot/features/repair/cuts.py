"""Cutting a network before the weights that are trained, so that the layers before them see each input only once."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from sorespot.core.model import Subject
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.features.repair.depths import Depth, FirstUses

_MOST_TRIED = 16  # submodules; one block of a transformer has about a dozen
_PROBES = 3
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Cut:
    """The input of a submodule that everything passes through."""

    part: str

    def values(self, subject: Subject, x: Tensor) -> Tensor:
        """What reaches the cut from these inputs."""
        seen: list[Tensor] = []
        part = subject.encoder.module.get_submodule(self.part)
        with part.register_forward_pre_hook(lambda _, given: seen.append(given[0].clone())):
            subject.logits(x)
        return torch.cat(seen)[: len(x)]

    def embed(self, subject: Subject, values: Tensor) -> tuple[Tensor, Tensor]:
        """As `Subject.embed`, from the cut on."""
        assert isinstance(subject.encoder, TorchEncoder)
        outputs, embedding = subject.encoder.outputs_from(self.part, values)
        logits = subject.head.logits(outputs)
        return logits, logits - logits.mean(1, keepdim=True) if embedding is None else embedding


def _entries(subject: Subject) -> tuple[dict[str, int], dict[int, int]]:
    """For each submodule, how many parameters were used before it is entered; and each parameter's place."""
    entries: dict[str, int] = {}
    uses = FirstUses()

    def note(name: str, *_: object) -> None:
        entries.setdefault(name, len(uses.places))

    with ExitStack() as hooks, uses:
        for name, part in subject.encoder.module.named_modules():
            if not isinstance(part, torch.jit.ScriptModule):
                hooks.enter_context(part.register_forward_pre_hook(partial(note, name)))
        subject.logits(subject.medium.probes(1))
    return entries, uses.places


def _is_clean(cut: Cut, subject: Subject) -> bool:
    """Not where a path bypasses it, or the model holds on to its batch size."""
    x = subject.medium.probes(_PROBES)
    try:
        with torch.no_grad():
            resumed = cut.embed(subject, cut.values(subject, x))
    except Exception:  # a model may object to the change of size in any way
        return False
    pairs = zip(resumed, subject.embed(x))
    return all(a.shape == b.shape and torch.allclose(a, b, atol=_TOLERANCE, rtol=_TOLERANCE) for a, b in pairs)


def cut_before(subject: Subject, depth: Depth) -> Cut | None:
    """The last clean cut before that depth's weights. None where there is none, or it would save nothing."""
    if depth.share == 1 or subject.encoder.fixed_batch:
        return None
    trained: list[nn.Parameter] = depth.weights(subject)
    entries, places = _entries(subject)
    first = min(places.get(id(weight), 0) for weight in trained)
    names = sorted((name for name, used in entries.items() if 0 < used <= first), key=lambda name: -entries[name])
    return next((cut for cut in map(Cut, names[:_MOST_TRIED]) if _is_clean(cut, subject)), None)
