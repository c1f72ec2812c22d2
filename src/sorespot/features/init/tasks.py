"""A model's task and classes, from its outputs and the data's labels."""

from contextlib import suppress
from typing import Any

import numpy as np

from sorespot.core.data import open_data
from sorespot.core.data.guessing import class_names, guessed_keys, label_names
from sorespot.core.data.trials import speakers_of
from sorespot.core.errors import InputError
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.heads.tasks import other_task
from sorespot.core.model.loading import Opened
from sorespot.features.init.inputs import first_that_runs

_LOOKED_AT, _CLASSIFIES = 48, 0.25


def recognised(opened: Opened, data: Any) -> tuple[Encoder, list[str]]:
    """The model under a card that runs, and notes on what was found."""
    found = guessed_keys(data, opened.keys, mixed=True)
    encoder, notes = first_that_runs(opened, found), []
    if "task" not in opened.known and (task := _task(encoder, data)):
        opened = opened.given({"task": task[0]})
        notes.append(f"The task is {task[0]}: {task[1]}. If not, give --task.")
    if (opened.known.get("task") or "").strip().lower() == "verification":
        with suppress(InputError):  # a model may take one length only
            return first_that_runs(opened, guessed_keys(data, opened.keys, mixed=True, embeds=True)), notes
    if notes:
        encoder = first_that_runs(opened, found)
    if encoder.card.classes is None and encoder.card.task != "verification":
        width, has_several = encoder.probed.shape[1], encoder.card.task == "multi-label"
        count = width if has_several else max(2, width)
        names = (has_several and label_names(data, width)) or class_names(data)
        if len(names) != count:
            names = [str(position) for position in range(count)]
            notes.append(f"The {'labels' if has_several else 'classes'} are only numbered. Name them in the card.")
        encoder = encoder.with_card(encoder.card.model_copy(update={"classes": tuple(names)}))
    return encoder, notes


def _task(encoder: Encoder, data: Any) -> tuple[str, str] | None:
    """With the reason, unless it is classification."""
    width, sign = encoder.probed.shape[1], other_task(encoder)
    if sign and sign.task == "multi-label" and sign.is_clear:
        return sign.task, sign.seen
    if encoder.ending not in ("softmax", "log_softmax") and label_names(data, width) is not None:
        return "multi-label", "the data gives an input several labels"
    if not sign or sign.task != "verification" or len(class_names(data)) == width:
        return None
    if sign.is_clear:
        return sign.task, sign.seen
    if data is not None and _ignores_labels(encoder, data):
        return sign.task, f"{sign.seen}, and do not stand for the data's labels"
    return None


def _ignores_labels(encoder: Encoder, data: Any) -> bool:
    """Whether the data has labels, and those are not the positions of the largest outputs."""
    source = open_data(data, encoder.medium)
    y, names = speakers_of(source)
    if not len(rows := np.flatnonzero(y >= 0)):
        return False
    batch = source.read(rows[:: 1 + len(rows) // _LOOKED_AT])
    answers = encoder.outputs(batch.x).argmax(1).tolist()
    return bool(
        np.mean([names[label].lstrip("0") == str(at).lstrip("0") for label, at in zip(y[batch.rows], answers)])
        < _CLASSIFIES
    )
