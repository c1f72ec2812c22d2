"""What helps a person to label who does not know the classes by name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.labelled import Labelled
from sorespot.core.passes import Runner
from sorespot.core.runs.report.gallery import thumbnails

_EXAMPLES, _SIDE = 3, 112
_EXAMPLE_BYTES = 2_500_000  # on each page
LIKELY = 5
_ALIKE = 3
_PURITY = 0.9  # the share of a class's inputs that must have one value, for it to name the class's group


@dataclass(frozen=True)
class Guide:
    title: str
    question: str
    allows_other: bool
    examples: Mapping[str, list[dict[str, Any]]]
    groups: Mapping[str, list[str]]
    """For each class, what metadata calls it and others."""
    alike: Mapping[str, list[str]]
    """For each class, those that the model most often confuses with it."""
    likely: Mapping[int, list[str]]
    """By row, its likeliest classes."""

    @classmethod
    def of(
        cls,
        runner: Runner,
        source: Source,
        known: Sequence[Labelled],
        confusions: tuple[np.ndarray, np.ndarray],
        likeliest: Callable[[], Mapping[int, Sequence[int]]] = dict,
    ) -> "Guide":
        """`confusions` pairs some answers with their rivals, the most telling first."""
        subject, names = runner.subject, runner.subject.classes.names
        title = f"{Path(source.name).name}, for {Path(subject.name).name}"
        asking = title, subject.task.question(source.medium), subject.task.allows_other
        if source.inputs is not source:
            return cls(*asking, {}, {}, {}, {})
        members = [(one.source, _members(one, len(names))) for one in known if len(one.rows)]
        hints = likeliest() if len(names) > 2 * LIKELY else {}
        likely = {row: [names[at] for at in classes] for row, classes in hints.items()}
        return cls(*asking, _examples(members, names), _groups(members, names), _alike(confusions, names), likely)


def _members(known: Labelled, classes: int) -> list[np.ndarray]:
    """For each class, its rows in a fixed random order."""
    rows = np.random.default_rng(0).permutation(known.rows)
    y = known.y[rows]
    return [rows[y == label if y.ndim == 1 else y[:, label] == 1] for label in range(classes)]


def _examples(members: list[tuple[Source, list[np.ndarray]]], names: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """Every class gets one before any gets a second, until the page has no more room."""
    choices = [
        [(source, row) for source, rows in members for row in rows[label][:_EXAMPLES]] for label in range(len(names))
    ]
    examples, room = defaultdict[str, list[dict[str, Any]]](list), _EXAMPLE_BYTES
    for turn in range(_EXAMPLES):
        for name, (source, row) in ((name, some[turn]) for name, some in zip(names, choices) if len(some) > turn):
            if preview := thumbnails(source, np.array([row]), _SIDE)[0]:
                if (room := room - len(preview.picture) - len(preview.sound or "")) < 0:
                    return examples
                examples[name].append(asdict(preview))
    return examples


def _groups(members: list[tuple[Source, list[np.ndarray]]], names: Sequence[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = defaultdict(list)
    for source, by_class in members:
        for column in map(source.column, source.metadata()):
            counts = {
                name: Counter(column[row] for row in rows[:200].tolist())
                for name, rows in zip(names, by_class)
                if len(rows)
            }
            commonest = {name: seen.most_common(1)[0] for name, seen in counts.items()}
            is_pure = sum(size for _, size in commonest.values()) >= _PURITY * sum(map(Counter.total, counts.values()))
            if is_pure and 1 < len({value for value, _ in commonest.values()}) < len(commonest):
                for name, (value, _) in commonest.items():
                    groups[name] += [value] * bool(value and value not in groups[name])
    return groups


def _alike(confusions: tuple[np.ndarray, np.ndarray], names: Sequence[str]) -> dict[str, list[str]]:
    alike: dict[str, list[str]] = defaultdict(list)
    if confusions[0].ndim == 1:
        pairs = Counter((min(pair), max(pair)) for pair in zip(*(side[:100_000].tolist() for side in confusions)))
        for (first, second), times in pairs.most_common():
            for one, other in ((first, second), (second, first)) if times > 1 and first >= 0 else ():
                alike[names[one]] += [names[other]] * (len(alike[names[one]]) < _ALIKE)
    return alike
