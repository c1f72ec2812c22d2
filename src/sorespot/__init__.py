"""Test a trained image or speaker model from the inside."""

import importlib
from typing import TYPE_CHECKING, Any

from sorespot.core.errors import InputError
from sorespot.features import COMMANDS

__version__ = "0.1.0"

if TYPE_CHECKING:
    from sorespot.features.check import check
    from sorespot.features.demo import demo
    from sorespot.features.diagnose import diagnose
    from sorespot.features.diff import diff
    from sorespot.features.drift import drift
    from sorespot.features.evaluate import evaluate
    from sorespot.features.generate import generate
    from sorespot.features.init import init
    from sorespot.features.neurons import coverage, neurons
    from sorespot.features.repair import repair
    from sorespot.features.replay import replay
    from sorespot.features.scan import scan
    from sorespot.features.select import compare, estimate, select

__all__ = [
    "InputError", "check", "compare", "coverage", "demo", "diagnose", "diff", "drift", "estimate", "evaluate",
    "generate", "init", "neurons", "repair", "replay", "scan", "select",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in COMMANDS:
        raise AttributeError(f"module 'sorespot' has no attribute '{name}'")
    return getattr(importlib.import_module(f"sorespot.features.{COMMANDS[name]['feature']}"), name)


def __dir__() -> list[str]:
    return __all__
