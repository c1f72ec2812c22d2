"""Test a trained image or speaker classifier from the inside."""

import importlib
from typing import TYPE_CHECKING, Any

from sorespot.errors import InputError

__version__ = "0.1.0"

if TYPE_CHECKING:
    from sorespot.api.checking import check
    from sorespot.api.comparing import compare
    from sorespot.api.demonstrating import demo
    from sorespot.api.diagnosing import diagnose
    from sorespot.api.estimating import estimate
    from sorespot.api.generating import generate
    from sorespot.api.initialising import init
    from sorespot.api.repairing import repair
    from sorespot.api.replaying import replay
    from sorespot.api.scanning import scan
    from sorespot.api.selecting import select
    from sorespot.api.surveying import coverage, neurons

# The verbs are imported on first use, so that `sorespot --help` need not wait for torch.
_HOMES = {
    "check": "checking",
    "compare": "comparing",
    "coverage": "surveying",
    "demo": "demonstrating",
    "diagnose": "diagnosing",
    "estimate": "estimating",
    "generate": "generating",
    "init": "initialising",
    "neurons": "surveying",
    "repair": "repairing",
    "replay": "replaying",
    "scan": "scanning",
    "select": "selecting",
}
__all__ = [
    "InputError", "check", "compare", "coverage", "demo", "diagnose", "estimate", "generate", "init",
    "neurons", "repair", "replay", "scan", "select",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sorespot' has no attribute '{name}'")
    return getattr(importlib.import_module(f"sorespot.api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
