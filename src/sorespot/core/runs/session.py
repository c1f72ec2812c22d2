"""What every command does first and last: load the model, open the data, and sum up."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

import sorespot
from sorespot.core import card as cards
from sorespot.core import notices, randomness
from sorespot.core.data import Source, open_data
from sorespot.core.data.guessing import guessed_keys
from sorespot.core.data.hashing import format_1_hashes, hashes_of, read_hashes
from sorespot.core.data.labelled import Labelled, labelled
from sorespot.core.errors import InputError, first_few, suggestion
from sorespot.core.medium import medium_of
from sorespot.core.model import Recipe, Subject
from sorespot.core.model.loading import chosen_device
from sorespot.core.model.pretrained import load_encoder
from sorespot.core.model.recorded import Recorded, recorded_subject
from sorespot.core.passes import precision
from sorespot.core.passes.answering import is_out_of_memory
from sorespot.core.runs.folder import FORMAT, Files, check_free, write_file
from sorespot.core.runs.frames import Columns
from sorespot.core.runs.junit import Case, junit_bytes
from sorespot.core.runs.options import Common, at_least
from sorespot.core.runs.report import InRun, Next, Report
from sorespot.core.runs.result import Output, Result
from sorespot.core.runs.saved_answers import answer_files

R = TypeVar("R", bound=Result)
_RUN_OPTIONS = ("card", "seed", "device", "batch_size", "quiet", "out", "overwrite")


class Session:
    def __init__(
        self, command: str, model: Any, example: Any, common: Common, noticed: notices.Notices, encoder: Any = None
    ) -> None:
        self.command, self._model, self._common, self.noticed = command, model, common, noticed
        self.started = time.perf_counter()
        self._sources: dict[str, Source] = {}
        self._flags = {key: value for key, value in common.items() if key not in _RUN_OPTIONS and value is not None}
        self.seed = common.get("seed", 0)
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

    def next(self, purpose: str, command: str, *arguments: Any, **flags: Any) -> Next:
        """A command with the same model. Values that are not paths or text appear as placeholders."""
        words: list[str | InRun] = [command, _word(self._model, "MODEL"), *(_word(a, "DATA") for a in arguments)]
        for name, values in flags.items():
            flag = f"--{name.strip('_').replace('_', '-')}"
            for value in values if isinstance(values, list) else [] if values is None else [values]:
                words += [flag] if value is True else [flag, _word(value, name.strip("_").upper())]
        card = self._common.get("card") or {}
        in_card = {**card, **card.get("image", {}), **card.get("audio", {})}
        as_flags = {key: value for key, value in in_card.items() if key in Common.__annotations__ and value is not None}
        for name, value in (as_flags | self._flags).items():
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            for word in cards.argument_words(value) if name == "arguments" else [text]:
                words += [f"--{name.replace('_', '-')}", word]
        return Next(purpose, words)

    def finish(
        self,
        kind: type[R],
        report: Report,
        summary: Mapping[str, Any],
        options: Mapping[str, Any],
        files: Callable[[], Files] = tuple,
        parts: Mapping[str, Result] | None = None,
        cases: Callable[[], Sequence[Case]] = tuple,
        tables: Mapping[str, Callable[[], Columns]] | None = None,
        **fields: Any,
    ) -> R:
        """`cases` go to the file that the options name under "junit"."""
        subject, sources = self.subject, self._sources
        if cut := sum(len(source.inputs.cut) for source in sources.values()):
            notices.warn(
                f"{cut} clips are longer than the card's seconds, and were cut. Its crop says where, "
                "but a silent part gives way to the loudest."
            )
        if isinstance(subject, Recorded):
            subject.tell_unused()
        skipped = [
            {"id": source.ids[row], "reason": reason, "data": role}
            for role, source in sources.items()
            for row, reason in sorted(source.skipped.items())
        ]
        if skipped:
            named = first_few([entry["id"] for entry in skipped], 5)
            notices.skip("inputs", f"{len(skipped):,} were skipped ({named}). The first: {skipped[0]['reason']}")
        if self.noticed.not_checked and report.level == "fine":
            report = replace(report, level="note")  # all clear is only for a run that checked everything
        run_options = {"seed": self.seed, "device": str(subject.device), "batch_size": subject.encoder.batch_size}
        whole = {
            "format": FORMAT,
            "version": sorespot.__version__,
            "command": self.command,
            "status": "complete",
            "not_checked": self.noticed.not_checked,
            "seconds": (seconds := round(time.perf_counter() - self.started, 3)),
            **({"threshold_in_use": subject.card.threshold} if self.task.needs_threshold else {}),
            **summary,
            "skipped": skipped,
            "cut": cut,
            "warnings": self.noticed.warnings,
            "options": {**options, **self._flags, **run_options},
            "model": {
                "name": Path(subject.name).name,
                "path": subject.encoder.origin.path,
                "fingerprint": subject.fingerprint,
            },
            "data": {
                role: {"path": source.path, "fingerprint": source.fingerprint, "size": len(source)}
                for role, source in sources.items()
            },
        }
        junit = (Path(options["junit"]).expanduser(), junit_bytes(cases(), seconds)) if options.get("junit") else None
        output = Output(report, files, parts or {}, junit, tables or {})
        result = kind(summary=_plain(whole), _output=output, **fields)
        if (out := self._common.get("out")) is not None:
            result.save(out, self._common.get("overwrite", False))
        if output.junit:
            write_file(*output.junit)
        return result


def recipe_of(model: Any, common: Common) -> Recipe:
    flags = {key: value for key, value in common.items() if key not in _RUN_OPTIONS}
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
        stack.enter_context(randomness.seeded(common.get("seed", 0), chosen_device(common.get("device"))))
        try:
            yield stack.enter_context(notices.listening(common.get("quiet", False)))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError("out of memory. Give a smaller --batch-size, or another --device.") from error


@contextmanager
def session_for(command: str, model: Any, example: Any, common: Common, encoder: Any = None) -> Iterator[Session]:
    with working(common) as noticed:
        if (out := common.get("out")) is not None:
            check_free(Path(out).expanduser(), common.get("overwrite", False))
        yield Session(command, model, example, common, noticed, encoder)


def _word(value: Any, placeholder: str) -> str | InRun:
    if isinstance(value, InRun):
        return value
    if isinstance(value, Subject | Source):
        return value.name
    return str(value) if isinstance(value, str | os.PathLike | int | float) else placeholder


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return _plain(value.tolist())
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if value is None or isinstance(value, bool | int | float) else str(value)
