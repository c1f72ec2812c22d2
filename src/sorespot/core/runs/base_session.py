"""What every command does last, whatever its model: sum up, and name the next step."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

import sorespot
from sorespot.core import card as cards
from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import first_few
from sorespot.core.model import Subject
from sorespot.core.runs.folder import FORMAT, Files, write_file
from sorespot.core.runs.frames import Columns
from sorespot.core.runs.junit import Case, junit_bytes
from sorespot.core.runs.options import Common
from sorespot.core.runs.report import InRun, Next, Report
from sorespot.core.runs.result import Output, Result

R = TypeVar("R", bound=Result)
RUN_OPTIONS = ("card", "seed", "device", "batch_size", "quiet", "out", "overwrite")


@dataclass(frozen=True)
class Tested:
    """What summary.json says of the model."""

    name: str
    path: Path | None
    fingerprint: str
    device: str
    batch_size: int
    further: Mapping[str, Any]


class BaseSession(ABC):
    def __init__(self, command: str, model: Any, common: Common, noticed: notices.Notices) -> None:
        self.command, self._model, self._common, self.noticed = command, model, common, noticed
        self.started = time.perf_counter()
        self._sources: dict[str, Source] = {}
        self._flags = {key: value for key, value in common.items() if key not in RUN_OPTIONS and value is not None}
        self.seed = common.get("seed", 0)

    @abstractmethod
    def tested(self) -> Tested:
        """Asked for once, when the work is done."""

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
        tested, sources = self.tested(), self._sources
        if cut := sum(len(source.inputs.cut) for source in sources.values()):
            notices.warn(
                f"{cut} clips are longer than the card's seconds, and were cut. Its crop says where, "
                "but a silent part gives way to the loudest."
            )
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
        run_options = {"seed": self.seed, "device": tested.device, "batch_size": tested.batch_size}
        whole = {
            "format": FORMAT,
            "version": sorespot.__version__,
            "command": self.command,
            "status": "complete",
            "not_checked": self.noticed.not_checked,
            "seconds": (seconds := round(time.perf_counter() - self.started, 3)),
            **tested.further,
            **summary,
            "skipped": skipped,
            "cut": cut,
            "warnings": self.noticed.warnings,
            "options": {**options, **self._flags, **run_options},
            "model": {"name": Path(tested.name).name, "path": tested.path, "fingerprint": tested.fingerprint},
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
