"""One of the two models, with the data as it takes it, and its answers in the old model's class order."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.matching import answers
from sorespot.core.model import Subject
from sorespot.core.model.recorded import Recorded
from sorespot.core.passes import Runner
from sorespot.core.passes.table import Column
from sorespot.core.runs.options import Common
from sorespot.core.store import Records


def new_model(old: Any, new: Any, common: Common) -> tuple[Any, Common]:
    """What to load as the new model. The flags that name a part of one network are the old model's alone."""
    options = common | Common(weights=None, layer=None)
    if isinstance(new, str | os.PathLike) and Path(new).suffix.lower() == ".safetensors":
        if not isinstance(old, str | os.PathLike):
            raise InputError(f"{new}: weights alone can be NEW only if OLD is a card or a spec. Give a model.")
        return old, options | Common(weights=new)
    return new, options


def class_order(old: Subject, new: Subject) -> np.ndarray:
    """For each of the new model's classes, its position in the old one's."""
    if old.medium.name != new.medium.name:
        raise InputError(f"{old.name} and {new.name}: one takes images, and the other audio. Check the two paths.")
    found = list(map(old.classes.find, new.classes.own_names))
    if None in found:
        found = list(map(old.classes.find, new.classes.names))
    order = [position for position in found if position is not None and position >= 0]
    if len(order) == len(found) and sorted(order) == list(range(len(old.classes.names))):
        return np.array(order)
    if old.classes.are_named != new.classes.are_named and len(found) == len(old.classes.names):
        named, bare = (old, new) if old.classes.are_named else (new, old)
        raise InputError(
            f"{bare.name}: its classes have no names, so they cannot be matched to those of {named.name}. "
            "Give it a card with its classes and preprocessing: `sorespot init` writes one."
        )
    only = {
        "OLD": [name for position, name in enumerate(old.classes.names) if position not in order],
        "NEW": [name for name, position in zip(new.classes.names, found) if position not in order],
    }
    sides = "; ".join(f"only {model} has {first_few(names, 5)}" for model, names in only.items() if names)
    raise InputError(
        f"the two models' classes differ ({sides}). Name or `keep` the same classes in both cards, in any order."
    )


def _reordered(decisions: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each class or label goes to its place in `order`."""
    if decisions.ndim > 1:
        return decisions[:, np.argsort(order)]
    return np.where(decisions < 0, decisions, order[decisions.clip(0)])


@dataclass(frozen=True)
class Version:
    role: str
    name: str
    runner: Runner
    source: Source
    order: np.ndarray
    """For each of its classes, the position in the old model's."""

    @property
    def subject(self) -> Subject:
        return self.runner.subject

    def answers(self, rows: np.ndarray, if_readable: bool = False) -> Records:
        """A file of predictions answers without opening the inputs, unless they must be readable."""
        column: Column = "profile" if if_readable and isinstance(self.subject, Recorded) else "logits"
        records = self.runner.measure(self.source, answers, f"the {self.role} model", rows, column=column)
        return records | {"answer": _reordered(records["answer"], self.order)}

    def in_own_order(self, labels: np.ndarray) -> np.ndarray:
        """From the old model's class order."""
        return _reordered(labels, np.argsort(self.order))

    def own(self, labels: np.ndarray) -> Tensor:
        """Labels in the old model's class order, as its own head takes them."""
        return torch.from_numpy(self.in_own_order(labels)).to(self.subject.device)

    def tell_failures(self, rows: np.ndarray) -> None:
        """Of rows that only the other model answered. They are no fault of the data."""
        if reasons := [self.source.skipped.pop(row) for row in rows.tolist()]:
            named = first_few([self.source.ids[row] for row in rows[:4].tolist()], 3)
            effect = "can count only against the new one" if self.role == "old" else "count as its errors"
            notices.skip(
                f"answers of the {self.role} model",
                f"it gave none to {count(len(rows), 'input')} ({named}), which {effect}. The first: {reasons[0]}",
            )


def card_differences(old: Subject, new: Subject) -> list[str]:
    """The settings that differ, in words. They are the commonest cause of a surprise."""

    def settings(subject: Subject) -> dict[str, Any]:
        features = subject.card.features.model_dump(exclude={"layout", "channel"}) if subject.card.features else {}
        return subject.card.inputs.model_dump(exclude={"layout"}) | features | {"threshold": subject.card.threshold}

    before = settings(old)
    after = settings(new)
    return [f"{key} {before[key]} → {after[key]}" for key in before if before[key] != after.get(key, before[key])]
