"""Object detection: a photo's answer is any number of boxes, each with a class and a score."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar

from sorespot.core.errors import UnsupportedError
from sorespot.core.runs.options import Common
from sorespot.core.runs.result import Result
from sorespot.core.task import StructuredTask
from sorespot.tasks.detection.models.formats import is_detector

_NOT_YET = "is not available for a detector."
_NO_NEURONS = f"{_NOT_YET} It reads the neurons behind one answer, and a photo has many."
_REFUSED_OPTIONS = ("--cost", "--far", "--target-prior", "--train", "--trials")
_REFUSED_METHODS = ("datis", "dsa", "mdsa")


class Detection(StructuredTask):
    cannot: ClassVar[Mapping[str, str]] = {
        "diagnose": f"{_NOT_YET} `evaluate` gives its kinds of error, and the likely faults of the labels.",
        "repair": f"{_NOT_YET} Train it on the photos of `select` and `generate`, then run `diff`.",
        "drift": f"{_NOT_YET} `select` forecasts its errors on a pool.",
        "estimate": f"{_NOT_YET} Label a random sample of the photos, and run `evaluate`.",
        "compare": f"{_NOT_YET} It has one method of selection.",
        "neurons": _NO_NEURONS,
        "coverage": _NO_NEURONS,
        **dict.fromkeys((*_REFUSED_OPTIONS, *_REFUSED_METHODS, "repair from answers", "unknown classes"), _NOT_YET),
    }

    def recognises(self, model: Any, keys: Mapping[str, Any]) -> bool:
        return is_detector(model, keys)

    def run(self, command: str, arguments: Mapping[str, Any], common: Common) -> Result:
        function = pkgutil.resolve_name(f"{__name__}.commands.{command}:{command}")
        for name in sorted(arguments.keys() - inspect.signature(function).parameters.keys()):
            raise UnsupportedError(f"--{name.strip('_').replace('_', '-')} {_NOT_YET} Leave it out.")
        result: Result = function(**arguments, common=common)
        return result
