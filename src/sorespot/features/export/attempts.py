"""Trying each way to export, until a file loads back and matches the model."""

import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from sorespot.core import notices
from sorespot.core.errors import UnsupportedError
from sorespot.core.model import Recipe
from sorespot.core.model.devices import CPU, reason_for
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.features.export.agreement import Agreement, Reference
from sorespot.features.export.converting import EXPORTERS, convert
from sorespot.features.export.destination import Destination

_EXAMPLE_BATCH = 2  # torch.export takes a batch of one for a constant


@dataclass(frozen=True)
class Attempt:
    exporter: str
    onnx: bytes
    frozen_at: str | None
    batch: int | None
    """The one batch size that the file takes. None where it takes any."""
    agreement: Agreement

    @property
    def passed(self) -> bool:
        return self.agreement.passed


def _attempt(
    encoder: TorchEncoder, reference: Reference, destination: Destination, exporter: str, batch: int | None
) -> Attempt:
    example = reference.example(batch or max(_EXAMPLE_BATCH, encoder.smallest_batch))
    converted = convert(encoder, exporter, example, any_batch=batch is None)
    # Away from the destination, so that no unchecked file ever lies there.
    with tempfile.TemporaryDirectory() as scratch, notices.skips():
        for name, content in destination.files(converted.onnx).items():
            Path(scratch, name).write_bytes(content)
        loaded = Recipe(destination.card_name, device=CPU, folder=Path(scratch)).build()
    agreement = reference.agreement(loaded)
    return Attempt(exporter, converted.onnx, converted.frozen_at, loaded.encoder.fixed_batch, agreement)


def best_attempt(encoder: TorchEncoder, reference: Reference, destination: Destination) -> Attempt:
    """The first that passes, or else the nearest. A free batch axis is tried before a fixed one."""
    if not find_spec("onnxscript"):
        notices.warn('torch.export needs onnxscript, so only tracing is tried. Run: pip install ".[onnx]"')
    batches = [encoder.fixed_batch] if encoder.fixed_batch else [None, encoder.smallest_batch]
    failed: list[Attempt] = []
    errors: dict[str, str] = {}
    for batch, exporter in product(batches, EXPORTERS):
        try:
            attempt = _attempt(encoder, reference, destination, exporter, batch)
        except Exception as error:  # the exporters and ONNX Runtime have many types of their own
            errors[exporter] = reason_for(error)
            continue
        if attempt.passed:
            return attempt
        failed.append(attempt)
    if failed:
        return min(failed, key=lambda attempt: attempt.agreement.largest_gap)
    reasons = " ".join(f"By {exporter}: {reason}." for exporter, reason in errors.items())
    raise UnsupportedError(
        f"{encoder.name}: cannot be exported to ONNX. {reasons} Write that step with operations that ONNX has, "
        "or move it out of the model."
    )
