"""A model's task and classes, from its outputs and the data's labels."""

from contextlib import suppress
from typing import Any

from sorespot.core.data.guessing import guessed_keys
from sorespot.core.errors import InputError
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.loading import Opened
from sorespot.core.model.subject import Subject
from sorespot.core.task import all_tasks, task_named
from sorespot.features.init.inputs import first_that_runs


def recognised(opened: Opened, data: Any) -> tuple[Encoder, list[str]]:
    """The model under a card that runs, and notes on what was found."""
    found = guessed_keys(data, opened.keys, mixed=True)
    encoder = first_that_runs(opened, found)
    notes = list[str]()
    for task in all_tasks() if "task" not in opened.known else ():
        if not notes and (reason := task.recognised(encoder, data)):
            opened = opened.given({"task": task.name})
            notes.append(f"The task is {task.name}: {reason}. If not, give --task.")
    if task_named(opened.known.get("task")).gives_embeddings:
        with suppress(InputError):  # a model may take one length only
            return first_that_runs(opened, guessed_keys(data, opened.keys, mixed=True, embeds=True)), notes
    if notes:
        encoder = first_that_runs(opened, found)
    if encoder.card.classes is None and (names := encoder.task.output_names(encoder, data)) is not None:
        if not names:
            names = list(
                Subject(encoder.with_card(encoder.card.model_copy(update={"output": "logits"}))).classes.whole.own_names
            )
            notes.append(f"The {encoder.task.output_noun} are only numbered. Name them in the card.")
        encoder = encoder.with_card(encoder.card.model_copy(update={"classes": tuple(names)}))
    return encoder, notes
