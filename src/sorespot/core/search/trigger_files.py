"""The recovered triggers of one backdoor, as a safetensors file."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.search.trigger_forms import FORMS, PATCH, PATTERN
from sorespot.core.search.triggers import Recovered, Triggers, all_to

_PARTS = ("becomes", "size", "values")


def triggers_bytes(recovered: Sequence[Recovered]) -> bytes:
    tensors: dict[str, Tensor] = {}
    for number, one in enumerate(recovered):
        tensors |= {f"{number}.{part}": getattr(one.trigger, part).cpu().clone().contiguous() for part in _PARTS}
        tensors[f"{number}.ordinary_size"] = torch.tensor(one.ordinary_size)
    return safetensors.torch.save(tensors, {"forms": " ".join(one.trigger.form.name for one in recovered)})


def _of_format_1(saved: dict[str, Tensor], row: int, classes: int) -> Recovered:
    form = PATCH if saved["masked"][row] else PATTERN
    values = torch.cat([saved["mask"][row], saved["pattern"][row]]) if form is PATCH else saved["added"][row]
    trigger = Triggers(form, all_to(saved["target"][[row]], classes), saved["size"][[row]], values[None])
    return Recovered(trigger, float(saved["ordinary_size"][row]))


def read_triggers(path: Path, subject: Subject) -> list[Recovered]:
    try:
        saved = {name: values.to(subject.device) for name, values in safetensors.torch.load_file(path).items()}
        if "masked" in saved:
            return [_of_format_1(saved, row, len(subject.classes.names)) for row in range(len(saved["masked"]))]
        with safetensors.safe_open(path, "pt") as file:
            forms = [FORMS[name] for name in file.metadata()["forms"].split()]
        return [
            Recovered(Triggers(form, *(saved[f"{n}.{part}"] for part in _PARTS)), float(saved[f"{n}.ordinary_size"]))
            for n, form in enumerate(forms)
        ]
    except (OSError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: is missing or damaged. Restore it, or run diagnose again.") from error
