"""From a torch encoder to the bytes of an ONNX file, by either of torch's two exporters."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from sorespot.core.errors import import_extra
from sorespot.core.model.devices import CPU, copied
from sorespot.core.model.scores import class_scores, embeddings
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.core.model.user_files import is_library

_OPSET = 18  # the oldest that both exporters write without converting
_INPUT = "input"
_BATCH_AXIS = "batch"


@dataclass(frozen=True)
class Converted:
    onnx: bytes
    frozen_at: str | None = None
    """The first line of the user's code where a value of the example became a constant."""


class Deployed(nn.Module):
    """A copy of the network on the CPU, which returns only the tensor that sorespot reads."""

    def __init__(self, encoder: TorchEncoder) -> None:
        super().__init__()
        # On a CPU, ONNX Runtime lacks many kernels in any other precision.
        self.network = copied(encoder.module, CPU).float()
        self._name = encoder.name
        self._embeds = encoder.task.gives_embeddings
        self._classes = len(encoder.card.classes or ())
        self.output_name = "embedding" if self._embeds else "scores"
        for part in self.modules():
            part.training = False

    def train(self, mode: bool = True) -> Self:
        """Exporters call this, and a module from a .pt2 file would refuse it."""
        return self

    def forward(self, x: Tensor) -> Tensor:
        output = self.network(x)
        if self._embeds:
            return embeddings(output, x.shape[0], self._name)
        return class_scores(output, x.shape[0], self._classes, self._name)


def _by_torch_export(network: Deployed, example: Tensor, any_batch: bool) -> Converted:
    import_extra("onnxscript", "onnx")
    program = torch.onnx.export(
        network,
        (example,),
        dynamo=True,
        verbose=False,
        opset_version=_OPSET,
        input_names=[_INPUT],
        output_names=[network.output_name],
        dynamic_shapes=({0: torch.export.Dim(_BATCH_AXIS)},) if any_batch else None,
    )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of this machine
    return Converted(model.SerializeToString())


def _by_tracing(network: Deployed, example: Tensor, any_batch: bool) -> Converted:
    file = io.BytesIO()
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", torch.jit.TracerWarning)
        # Traced first, since the exporter's own trace cannot enter a TorchScript model.
        traced = torch.jit.trace(network, example, check_trace=False)
    torch.onnx.export(
        traced,
        (example,),
        file,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=_OPSET,
        input_names=[_INPUT],
        output_names=[network.output_name],
        dynamic_axes={name: {0: _BATCH_AXIS} for name in (_INPUT, network.output_name)} if any_batch else None,
    )
    frozen = (one for one in raised if one.category is torch.jit.TracerWarning and not is_library(one.filename))
    return Converted(file.getvalue(), next((f"{one.filename}, line {one.lineno}" for one in frozen), None))


EXPORTERS: dict[str, Callable[[Deployed, Tensor, bool], Converted]] = {
    "torch.export": _by_torch_export,
    "tracing": _by_tracing,
}
"""The safer first: it refuses a branch on the input's values, where tracing keeps one side."""


@contextmanager
def _silenced() -> Iterator[None]:
    """An exporter that fails prints whole graphs, though the next may succeed."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def convert(encoder: TorchEncoder, exporter: str, x: Tensor, any_batch: bool) -> Converted:
    """The file takes inputs as the card prepares them. Unless `any_batch`, it takes as many at once as `x` has."""
    example = encoder.medium.normalise(x).float().contiguous()
    with encoder.imports(), _silenced(), torch.no_grad():
        return EXPORTERS[exporter](Deployed(encoder), example, any_batch)
