"""A summary's numbers as one flat dict, for `history` and for experiment trackers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_BOOKKEEPING = {"format", "seconds", "options", "model", "data", "cut", "sample_seed", "search_seconds", "weights"}
_BOUNDED = ("accuracy", "map50", "change", "novel_share")  # what a summary's bare "low" and "high" may belong to
_UNSAFE = re.compile(r"[^\w\- ]")  # trackers refuse most signs, and take dots and slashes for a path
ENDS = ("low", "high")


def _with_named_ends(values: Mapping[str, Any]) -> dict[str, Any]:
    bounded = next((name for name in _BOUNDED if name in values), None)
    return {f"{bounded}_{key}" if bounded and key in ENDS else key: value for key, value in values.items()}


def _safe_names(keys: list[str]) -> Iterator[str]:
    taken: set[str] = set()
    for key in keys:
        name = _UNSAFE.sub("_", key).strip() or "_"
        while name in taken:
            name += "_"
        taken.add(name)
        yield name


def _flattened(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in zip(_safe_names(list(values)), values.values()):
        if isinstance(value, bool | int | float):
            yield prefix + name, float(value)
        elif isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")


def own_measures(summary: Mapping[str, Any]) -> dict[str, float]:
    """Without those of its steps. An interval's ends are NAME_low and NAME_high."""
    kept = {key: value for key, value in summary.items() if key not in _BOOKKEEPING and not _are_steps(key, value)}
    return dict(_flattened(_with_named_ends(kept), ""))


def _are_steps(key: str, value: Any) -> bool:
    return key == "steps" and isinstance(value, Mapping)


def measures_of(summary: Mapping[str, Any]) -> dict[str, float]:
    measures = own_measures(summary)
    if _are_steps("steps", summary.get("steps")):
        for step, own in summary["steps"].items():
            measures |= {f"{step}/{name}": value for name, value in own_measures(own).items()}
    return measures
