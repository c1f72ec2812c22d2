"""Test a trained image or speaker model from the inside."""

import importlib
from typing import TYPE_CHECKING, Any

from sorespot.core.errors import InputError
from sorespot.core.version import VERSION
from sorespot.features import COMMANDS

__version__ = VERSION

if TYPE_CHECKING:
    from sorespot.core.runs.result import Result
    from sorespot.features.check import Check, check
    from sorespot.features.demo import Demo, demo
    from sorespot.features.diagnose import Diagnosis, diagnose
    from sorespot.features.diff import Diff, diff
    from sorespot.features.drift import Drift, drift
    from sorespot.features.evaluate import Evaluation, evaluate
    from sorespot.features.explain import Explanation, explain
    from sorespot.features.export import Export, export
    from sorespot.features.generate import Generation, generate
    from sorespot.features.history import History, history
    from sorespot.features.init import Initialisation, init
    from sorespot.features.neurons import Coverage, Neurons, coverage, neurons
    from sorespot.features.repair import Repair, repair
    from sorespot.features.replay import Replay, replay
    from sorespot.features.scan import Scan, scan
    from sorespot.features.select import Comparison, Estimate, Selection, compare, estimate, select

__all__ = [
    "Check", "Comparison", "Coverage", "Demo", "Diagnosis", "Diff", "Drift", "Estimate", "Evaluation", "Explanation",
    "Export", "Generation", "History", "Initialisation", "InputError", "Neurons", "Repair", "Replay", "Result", "Scan",
    "Selection", "check", "compare", "coverage", "demo", "diagnose", "diff", "drift", "estimate", "evaluate", "explain",
    "export", "generate", "history", "init", "neurons", "repair", "replay", "scan", "select",
]  # fmt: skip

_HOMES = {"Result": "sorespot.core.runs.result"} | {
    name: f"sorespot.features.{declared['feature']}"
    for command, declared in COMMANDS.items()
    for name in (command, declared["result"])
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sorespot' has no attribute '{name}'")
    from sorespot.core.runs.options import naming_parameters  # not at the top, since it imports torch

    found = getattr(importlib.import_module(_HOMES[name]), name)
    return globals().setdefault(name, naming_parameters(found) if name in COMMANDS else found)


def __dir__() -> list[str]:
    return __all__
