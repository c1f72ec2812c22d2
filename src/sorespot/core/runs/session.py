"""What a command does first: load the model, and open the data."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sorespot.core import card as cards
from sorespot.core import notices, randomness
from sorespot.core.data import Source, open_data
from sorespot.core.data.guessing import guessed_keys
from sorespot.core.data.hashing import format_1_hashes, hashes_of, read_hashes
from sorespot.core.data.labelled import Labelled, labelled
from sorespot.core.errors import InputError, suggestion
from sorespot.core.medium import medium_of
from sorespot.core.model import Recipe, Subject
from sorespot.core.model.exactness import exact_on
from sorespot.core.model.loading import chosen_device
from sorespot.core.model.pretrained import load_encoder
from sorespot.core.model.recorded import Recorded, recorded_subject
from sorespot.core.passes import precision
from sorespot.core.passes.answering import is_out_of_memory
from sorespot.core.runs.base_session import RUN_OPTIONS, BaseSession, Tested
from sorespot.core.runs.folder import check_free
from sorespot.core.runs.options import Common, at_least
from sorespot.core.runs.saved_answers import answer_files


class Session(BaseSession):
    def __init__(
        self, command: str, model: Any, example: Any, common: Common, noticed: notices.Notices, encoder: Any = None
    ) -> None:
        super().__init__(command, model, common, noticed)
        self.recipe = recipe_of(model, common)
        # A card is complete as written; only a bare model takes its input's shape from the data.
        has_card = str(model).lower().endswith(".toml") if isinstance(model, str | os.PathLike) else False
        guess = None if has_card else lambda known: guessed_keys(example, known)
        recorded = None if isinstance(model, Subject) else recorded_subject(self.recipe, command, example, encoder)
        self.subject = model if isinstance(model, Subject) else recorded or self.recipe.build(guess)
        self._encoder = None if recorded else encoder
        if asked := common.get("precision"):  # else a subject that is handed on keeps its own
            self.subject.viewer.precision = precision.granted(self.subject.viewer, asked)
        self.task = self.subject.task
        self.runner = self.task.runner(self.subject, self.seed, cached=True)

    def second_opinion(self) -> Subject | None:
        """The `--encoder`, unless it already looks at the inputs in the model's stead."""
        return None if self._encoder is None else load_encoder(self._encoder, self.subject)

    def refuse_second_opinion(self) -> None:
        if self._encoder is not None:
            raise InputError(f"--encoder: `{self.command}` takes one only for predictions:FILE. Leave it out.")

    def single_inputs(self, data: Any, role: str) -> Source:
        """Images or clips, even for a model that judges pairs of them."""
        self._sources[role] = open_data(data, medium_of(self.subject.card), role).inputs
        return self._sources[role]

    def data(self, data: Any, role: str, trials: Any = None) -> Source:
        """What the model judges. A pool's labels are not read, and other labels may set the threshold."""
        source = self._opened(data, role, trials, [])[0]
        if role != "pool":
            self.task.settle(self.runner, source, None)
        return source

    def data_and_answers(self, data: Any, trials: Any, labels: Any) -> tuple[Source, list[Any]]:
        """With the files of labels that are still to be read. No threshold is set."""
        return self._opened(data, "data", trials, answer_files(labels))

    def _opened(self, data: Any, role: str, trials: Any, files: list[Any]) -> tuple[Source, list[Any]]:
        source = open_data(data, medium_of(self.subject.card), role)
        if trials is not None:
            self.task.require("--trials")
        files = self.task.read_first(files, source.inputs)
        self._sources[role] = self.task.open(self, data, source, trials, role == "pool")
        self.subject.answers(self._sources[role])  # a file of predictions is matched to the main data first
        return self._sources[role], files

    def labelled(self, data: Any, role: str) -> Labelled:
        return labelled(self.data(data, role), self.subject.classes)

    def unseen(self, data: Any, role: str) -> Labelled:
        """Labelled data that is meant to be new to the model."""
        known = self.labelled(data, role)
        self.warn_if_trained_on(known.source)
        return known

    def _trained_on(self, source: Source, rows: np.ndarray) -> list[int]:
        if not (trained_on := read_hashes(self.subject.card.trained_on)):
            return []
        found, earlier = hashes_of(source, rows), format_1_hashes(source, rows)
        return [row for row, own in found.items() if own in trained_on or earlier.get(row) in trained_on]

    def warn_if_trained_on(self, source: Source) -> None:
        rows = self.runner.sample(source.inputs, 20_000, "overlap")
        if seen := len(self._trained_on(source.inputs, rows)):
            notices.warn(
                f"{source.name}: this model's repair trained on {seen} of the {len(rows)} inputs checked, "
                "so results on them flatter it. Use inputs that it has not seen."
            )

    def new_rows(self, source: Source, rows: np.ndarray) -> np.ndarray:
        """Those that no repair of the model trained on. Only they can measure it."""
        inputs = source.inputs_of(rows)
        is_new = ~np.isin(inputs, self._trained_on(source.inputs, np.unique(inputs))).any(1)
        if not is_new.any():
            raise InputError(f"{source.name}: the repair of {self.subject.name} trained on all of it. Give other data.")
        if not is_new.all():
            left_out = f"{(~is_new).sum():,} of {len(rows):,} rows are left out"
            notices.skip(
                f"what {Path(self.subject.name).name} trained on", f"{left_out}, as they would flatter its repair"
            )
        return rows[is_new]

    def tested(self) -> Tested:
        subject = self.subject
        if isinstance(subject, Recorded):
            subject.tell_unused()
        further = {"threshold_in_use": subject.card.threshold} if self.task.needs_threshold else {}
        encoder = subject.encoder
        return Tested(
            subject.name, encoder.origin.path, subject.fingerprint, str(subject.device), encoder.batch_size, further
        )


def recipe_of(model: Any, common: Common) -> Recipe:
    flags = {key: value for key, value in common.items() if key not in RUN_OPTIONS}
    keys = cards.merged(common.get("card") or {}, cards.keys_from_flags(flags))
    return Recipe(model, keys, common.get("device"), common.get("batch_size"), Path.cwd())


@contextmanager
def working(common: Common) -> Iterator[notices.Notices]:
    """Gives the record of what is noticed. The caller's random state and gradient mode are left alone."""
    for name in common.keys() - Common.__annotations__.keys():
        raise TypeError(f'"{name}" is not an option. {suggestion(name, Common.__annotations__)}')
    at_least(1, batch_size=common.get("batch_size"))
    precision.check_name(common.get("precision"))
    at_least(0, seed=common.get("seed"))
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(exact_on(device := chosen_device(common.get("device"))))
        stack.enter_context(randomness.seeded(common.get("seed", 0), device))
        try:
            yield stack.enter_context(notices.listening(common.get("quiet", False)))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError("out of memory. Give a smaller --batch-size, or another --device.") from error


def check_out(common: Common) -> None:
    if (out := common.get("out")) is not None:
        check_free(Path(out).expanduser(), common.get("overwrite", False))


@contextmanager
def session_for(command: str, model: Any, example: Any, common: Common, encoder: Any = None) -> Iterator[Session]:
    with working(common) as noticed:
        check_out(common)
        yield Session(command, model, example, common, noticed, encoder)
