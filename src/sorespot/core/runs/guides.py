"""What helps a person to label who does not know the classes by name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.labelled import Labelled
from sorespot.core.encoders import Pretrained, reader_among
from sorespot.core.passes import Runner
from sorespot.core.runs.meanings import Example, meanings
from sorespot.core.runs.report.gallery import thumbnails

_EXAMPLES = 3
_SIDE = 448
_SIDE_OF_MANY = 224
_MANY_CLASSES = 20
_EXAMPLE_BYTES = 4_000_000  # on each page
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
    """For each class, other words to find it by: its name in the model, its group in the metadata, its meaning."""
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
        encoders: Sequence[Pretrained] = (),
    ) -> "Guide":
        """`confusions` pairs some answers with their rivals, the most telling first."""
        subject = runner.subject
        names = runner.subject.classes.names
        title = f"{Path(source.name).name}, for {Path(subject.name).name}"
        asking = title, subject.task.question(source.medium), subject.task.allows_other
        if source.inputs is not source:
            return cls(*asking, {}, {}, {}, {})
        members = [(one.source, _members(one, len(names))) for one in known if len(one.rows)]
        hints = likeliest() if len(names) > 2 * LIKELY else {}
        likely = {row: [names[at] for at in classes] for row, classes in hints.items()}
        examples = [
            [(its, row) for its, rows in members for row in rows[label][:_EXAMPLES].tolist()][:_EXAMPLES]
            for label in range(len(names))
        ]
        groups = _groups(members, names)
        for name, own_name in zip(names, subject.classes.own_names):
            groups[name] += [own_name] * (own_name != name)
        if (reader := reader_among(encoders)) and len(names) > 2 * LIKELY:
            for name, words in meanings(reader, names, examples, subject.classes.are_named).items():
                groups[name] += words
        return cls(*asking, _previews(examples, names), groups, _alike(confusions, names), likely)


def _members(known: Labelled, classes: int) -> list[np.ndarray]:
    """For each class, its rows in a fixed random order."""
    rows = np.random.default_rng(0).permutation(known.rows)
    y = known.y[rows]
    return [rows[y == label if y.ndim == 1 else y[:, label] == 1] for label in range(classes)]


def _previews(examples: Sequence[Sequence[Example]], names: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """Every class gets one before any gets a second, until the page has no more room."""
    side = _SIDE_OF_MANY if len(names) > _MANY_CLASSES else _SIDE
    in_turn = ((name, own[turn]) for turn in range(_EXAMPLES) for name, own in zip(names, examples) if turn < len(own))
    previews: dict[str, list[dict[str, Any]]] = defaultdict(list)
    room = _EXAMPLE_BYTES
    for name, (source, row) in in_turn:
        if preview := thumbnails(source, np.array([row]), side)[0]:
            room -= len(preview.picture) + len(preview.sound or "")
            if room < 0:
                break
            previews[name].append(asdict(source.medium.made_plain(preview)))
    return previews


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
