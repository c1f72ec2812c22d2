"""What every command does first and last: load the model and open the data, and then sum up."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from sorespot.core import card as cards
from sorespot.core import notices, randomness
from sorespot.core.data import Source
from sorespot.core.data.entries import several
from sorespot.core.data.hashing import format_1_hashes, hashes_of, read_hashes
from sorespot.core.data.labelled import Labelled, labelled, model_labelled_rows
from sorespot.core.encoders import Pretrained, encoders_of
from sorespot.core.errors import InputError, suggestion
from sorespot.core.medium import Medium, medium_of
from sorespot.core.model import Recipe, Subject
from sorespot.core.model.devices import chosen_device, is_out_of_memory, reason_for
from sorespot.core.model.exactness import exact_on
from sorespot.core.model.pretrained import encoder_specs, is_auto, load_encoder, reads_texts, viewing_spec
from sorespot.core.model.recorded import PREFIX, Recorded
from sorespot.core.passes import Runner, precision
from sorespot.core.predictor import Predictor
from sorespot.core.runs import markdown
from sorespot.core.runs import summary as summaries
from sorespot.core.runs.folder import Files, check_free, write_file
from sorespot.core.runs.frames import Columns
from sorespot.core.runs.junit import Case, junit_bytes
from sorespot.core.runs.next_step import card_words, flag_words, word_for
from sorespot.core.runs.options import Common, at_least, card_flags
from sorespot.core.runs.report import FAILED, PASSED, Next, Report
from sorespot.core.runs.result import Output, Result
from sorespot.core.task import Task, any_task_named, task_of

R = TypeVar("R", bound=Result)


class Session:
    def __init__(
        self, command: str, model: Any, example: Any, common: Common, noticed: notices.Notices, encoder: Any = None
    ) -> None:
        self.command = command
        self.noticed = noticed
        self.seed = common.get("seed", 0)
        self.started = time.perf_counter()
        self.recipe = recipe_of(model, common)
        self._given = model
        self._common = common
        self._sources: dict[str, Source] = {}
        self.model = model if isinstance(model, Predictor) else self._loaded(example, encoder)
        if not isinstance(model, Predictor):
            self.model.card_flags = tuple(card_words(common))
        self.task: Task = self.model.task
        self.task.require(command)
        self._encoder = encoder
        self._encoders: dict[str, list[Pretrained]] = {}
        if asked := common.get("precision"):  # else a model that is handed on keeps its own
            self._take_precision(asked)
        self.passes = self.task.runner(self.model, self.seed, cached=True)

    def _loaded(self, example: Any, encoder: Any) -> Predictor:
        task = task_in(self.recipe)
        task.require_options(encoder=several(encoder) or None)
        return task.load(self.recipe, self.command, example, encoder)

    def _take_precision(self, asked: str) -> None:
        if isinstance(self.model, Subject):
            self.model.viewer.precision = precision.granted(self.model.viewer, asked)
        elif asked != self.model.precision:
            notices.skip("--precision", f"a model for {self.task.name} runs in its own")

    @property
    def runner(self) -> Runner:
        """`passes`, for work that only a model with a head allows. Other tasks list that in their `cannot`."""
        assert isinstance(self.passes, Runner)
        return self.passes

    @property
    def subject(self) -> Subject:
        """`model`, for the same work."""
        return self.runner.subject

    def encoders_for(self, medium: Medium) -> list[Pretrained]:
        """Those of `--encoder`, for inputs of that medium. Each is loaded at most once."""
        if medium.name not in self._encoders:
            specs = encoder_specs(self._encoder, medium)
            viewing = viewing_spec(specs) if isinstance(self.model, Recorded) else None
            # A viewer's embedding already stands in for the model's.
            specs = [spec for spec in specs if spec is not viewing or reads_texts(spec)]
            self._encoders[medium.name] = encoders_of(specs, medium, self.recipe.device)
        return self._encoders[medium.name]

    @property
    def encoders(self) -> list[Pretrained]:
        """The same, for a model with a head."""
        return self.encoders_for(medium_of(self.subject.card)) if several(self._encoder) else []

    def viewing_encoder(self, own: Subject) -> Subject | None:
        """One of `--encoder` as a model whose neurons can be read. "auto" gives one only where `own` has none."""
        if isinstance(own, Recorded):
            return None
        medium = medium_of(own.card)
        given = [one for one in several(self._encoder) if not (is_auto(one) and own.encoder.can("neurons"))]
        spec = viewing_spec(encoder_specs(given, medium))
        return None if spec is None else load_encoder(spec, medium, self.recipe.device)

    def single_inputs(self, data: Any, role: str) -> Source:
        """Images or clips, even for a model that judges pairs of them."""
        self._sources[role] = self.task.inputs(self.model, data, role).inputs
        return self._sources[role]

    def data(self, data: Any, role: str, trials: Any = None) -> Source:
        """What the model judges. A pool's labels are not read, and other labels may set the threshold."""
        source = self._opened(data, role, trials, None)[0]
        if role != "pool":
            self.task.settle(self.passes, source, None)
        return source

    def data_and_answers(self, data: Any, trials: Any, labels: Any) -> tuple[Source, list[Any]]:
        """With the files of labels that are still to be read. No threshold is set."""
        return self._opened(data, "data", trials, labels)

    def _opened(self, data: Any, role: str, trials: Any, labels: Any) -> tuple[Source, list[Any]]:
        source = self.task.inputs(self.model, data, role)
        self.task.require_options(trials=trials)
        if role not in ("pool", "train") and (guessed := len(model_labelled_rows(source))):
            notices.skip(
                "true labels", f"{guessed:,} rows of {Path(source.name).name} are model-labelled, and may be wrong"
            )
        files = self.task.read_first(labels, source.inputs)
        self._sources[role] = self.task.open(self, data, source, trials, role == "pool")
        if isinstance(self.model, Recorded):
            self.model.answers(self._sources[role])  # a file of predictions is matched to the main data first
        return self._sources[role], files

    def hold_threshold(self, source: Source, gate: str) -> None:
        """Before a gate on answers at a threshold. One that was fitted to `source` would move to wherever it passes."""
        if not self.task.needs_threshold or self.model.threshold is not None:
            return
        threshold = self.task.unfitted_threshold(source)
        if threshold is None:
            raise InputError(
                f"{gate} depends on the threshold, and {self.model.name} has none. One that is fitted to this data "
                "would suit any model. Put the `threshold` that you deploy in its card."
            )
        self.model.adopt_threshold(threshold)
        notices.skip("the threshold", f"the model has none, so {threshold:g} is used. Put yours in its card")

    def labelled(self, data: Any, role: str) -> Labelled:
        return labelled(self.data(data, role), self.subject.classes)

    def unseen(self, data: Any, role: str) -> Labelled:
        """Labelled data that is meant to be new to the model."""
        known = self.labelled(data, role)
        self.warn_if_trained_on(known.source)
        return known

    def _trained_on(self, source: Source, rows: np.ndarray) -> list[int]:
        if not (trained_on := read_hashes(self.model.trained_on)):
            return []
        found = hashes_of(source, rows)
        earlier = format_1_hashes(source, rows)
        return [row for row, own in found.items() if own in trained_on or earlier.get(row) in trained_on]

    def warn_if_trained_on(self, source: Source) -> None:
        rows = self.passes.sample(source.inputs, 20_000, "overlap")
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
            raise InputError(f"{source.name}: the repair of {self.model.name} trained on all of it. Give other data.")
        if not is_new.all():
            left_out = f"{(~is_new).sum():,} of {len(rows):,} rows are left out"
            notices.skip(
                f"what {summaries.short_name(self.model)} trained on", f"{left_out}, as they would flatter its repair"
            )
        return rows[is_new]

    def next(self, purpose: str, command: str, *arguments: Any, **flags: Any) -> Next:
        """A command with the same model. Values that are not paths or text appear as placeholders."""
        positional = [word_for(self._given, "MODEL"), *(word_for(value, "DATA") for value in arguments)]
        return Next(purpose, [command, *positional, *flag_words(flags), *self.model.card_flags])

    def _whole_summary(self, own: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
        self.model.tell_unused()
        run_options = {"seed": self.seed, "device": str(self.model.device), "batch_size": self.model.batch_size}
        whole = {
            **summaries.opening(self.command, time.perf_counter() - self.started),
            "not_checked": self.noticed.not_checked,
            "task": self.task.name,
            **self.model.reading(),
            **own,
            **summaries.of_reading(self._sources),
            "warnings": self.noticed.warnings,
            "options": {**options, **card_flags(self._common), **run_options},
            "model": summaries.of_model(self.model),
            "data": summaries.of_data(self._sources),
        }
        return dict(summaries.as_json(whole))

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
        """Make the result, and save it where asked. The options may name files under "junit" and "markdown"."""
        whole = self._whole_summary(summary, options)
        if self.noticed.not_checked and report.level == "fine":
            report = replace(report, level="note")  # all clear is only for a run that checked everything
        if "passed" in whole and not report.outcome:
            report = replace(report, outcome=PASSED if whole["passed"] else FAILED)
        junit = None
        if options.get("junit"):
            told = [*report.lines(self.noticed.not_checked), *self.noticed.warnings]
            junit = Path(options["junit"]).expanduser(), junit_bytes(cases(), whole["seconds"], told)
        result = kind(summary=whole, _output=Output(report, files, parts or {}, junit, tables or {}), **fields)
        if (out := self._common.get("out")) is not None:
            result.save(out, self._common.get("overwrite", False))
        if junit:
            write_file(*junit)
        if options.get("markdown"):
            markdown.append(options["markdown"], markdown.markdown_of(report, whole))
        return result


def recipe_of(model: Any, common: Common) -> Recipe:
    keys = cards.merged(common.get("card") or {}, cards.keys_from_flags(card_flags(common)))
    return Recipe(model, keys, common.get("device"), common.get("batch_size"), Path.cwd())


def task_in(recipe: Recipe) -> Task:
    """The task that loads a model. A model with a head may turn out to have another, once it is loaded."""
    try:
        _, path, keys = recipe.card_keys()
        if path and str(keys.get("model")).lower().startswith(PREFIX):  # a card's file starts at the card
            keys["model"] = PREFIX + str(path.parent / Path(keys["model"][len(PREFIX) :].strip()).expanduser())
        return task_of(recipe.model, keys)
    except InputError:  # loading says what is wrong, or takes a model that has no card
        return any_task_named()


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
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                f"out of memory ({reason_for(error)}). Give a smaller --batch-size, or another --device."
            ) from error


def check_out(common: Common) -> None:
    if (out := common.get("out")) is not None:
        check_free(Path(out).expanduser(), common.get("overwrite", False))


@contextmanager
def session_for(command: str, model: Any, example: Any, common: Common, encoder: Any = None) -> Iterator[Session]:
    # A model that one command hands to another has its device already, and no other must be started for it.
    placed = Common(device=model.device) if isinstance(model, Predictor) else Common()
    with working(placed | common) as noticed:
        check_out(common)
        yield Session(command, model, example, common, noticed, encoder)
