"""bfloat16 for the table of outputs, where it is faster and agrees with full precision.

Nothing else runs in it: searches, gradients, training and the verification of tests call the subject directly.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError, first_line, suggestion
from sorespot.core.model import Subject
from sorespot.core.model.torch_encoder import TorchEncoder

Precision = Literal["fp32", "bf16"]
PRECISIONS = get_args(Precision)
_MOST_CHANGED = 0.02
"""The share of a sample's answers. Rounding alone flips a near tie or two; more would show in an accuracy."""
_FEWEST_TRIED = 100  # inputs; fewer could not show that share
_MOST_TRIED = 1000


@dataclass(frozen=True)
class Agreement:
    """How bfloat16 did on one data set."""

    agrees: bool
    finding: str


def check_name(precision: str | None) -> None:
    if precision not in (None, *PRECISIONS):
        raise InputError(f'--precision is "{precision}". {suggestion(str(precision), PRECISIONS)}')


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is several times slower than full precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if torch.cpu._is_avx2_supported():  # on x86, oneDNN's answer includes emulation
        return torch.cpu._is_avx512_bf16_supported()
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def granted(subject: Subject, precision: str) -> str:
    """`precision`, or with a notice "fp32", where the format or the device rules it out."""
    if precision == "fp32":
        return precision
    scripted = any(isinstance(part, torch.jit.ScriptModule) for part in subject.encoder.module.modules())
    if scripted or not isinstance(subject.encoder, TorchEncoder):
        obstacle = "the model's format fixes its precision"
    elif not has_bf16(subject.device):
        obstacle = f"this {subject.device.type.upper()} lacks bf16 instructions, so it would be slower"
    else:
        return precision
    notices.skip("bf16", f"{obstacle}; full precision was used")
    return "fp32"


def computing_in(precision: str, subject: Subject) -> AbstractContextManager[object]:
    return torch.autocast(subject.device.type, torch.bfloat16) if precision == "bf16" else nullcontext()


def sample_size(subject: Subject) -> int:
    return min(max(subject.budget.passes(1), _FEWEST_TRIED), _MOST_TRIED)


def tried(subject: Subject, source: Source, rows: np.ndarray) -> Agreement:
    """Both precisions on these rows."""
    if source.fitted:
        return Agreement(False, "generated tests lie close to a boundary, so full precision was used")
    changed = total = 0
    for batch in source.batches(rows, subject.encoder.read_size):
        try:
            exact = subject.logits(batch.x)
            with computing_in("bf16", subject):
                rough = subject.logits(batch.x)
        except Exception as error:  # a model may object in any way
            return Agreement(False, f"the model failed on the sample ({first_line(error)}), so full precision was used")
        broken = exact.isfinite().all(1) & ~rough.isfinite().all(1)
        changed += int((broken | (subject.head.decide(exact) != subject.head.decide(rough))).sum())
        total += len(exact)
    agrees = changed <= _MOST_CHANGED * total
    finding = f"bf16 changed {changed:,} of {total:,} answers in a sample"
    return Agreement(agrees, f"{finding}, and was used" if agrees else f"{finding}, so full precision was used")
