"""Matching what people type to a model's classes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data.label_arrays import OTHER, UNLABELLED, UNSURE, Label
from sorespot.core.data.metadata import Metadata
from sorespot.core.data.tables import Table
from sorespot.core.data.values import as_number, folded
from sorespot.core.errors import InputError, first_few, suggestion
from sorespot.core.signs import visible

_SPECIAL = {"": UNLABELLED, "_other": OTHER, "_unsure": UNSURE}


def loose_name(text: str) -> object:
    number = as_number(text.strip())
    return folded(text.replace("_", " ").replace("/", " ")).removesuffix(".") if number is None else number


def special_label(text: str) -> int | None:
    """The code of a blank, `_other` or `_unsure`, or None for any other text.

    What programs write for a missing value is blank too, but only in their spelling: "Na" and "Nan" are people's names.
    """
    is_missing = text.strip() in ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
    return UNLABELLED if is_missing else _SPECIAL.get(folded(text))


class Classes:
    """A model's classes, and the reading and writing of labels that are one of them."""

    shape: tuple[int, ...] = ()
    """Of one input's label."""
    dtype: type = np.int64
    headings: Sequence[str] = ()
    """Further headings that a column of labels may have."""
    allows_several = False
    """Whether a person who labels an input may tick more than one."""
    none = "_other"
    """The answer for an input to which none applies."""
    are_stored_reversed = False
    """Whether run folders number them from the last."""

    def __init__(self, names: Iterable[str], own_names: Iterable[str] | None = None) -> None:
        self.names: Sequence[str] = tuple(names)
        self.own_names: Sequence[str] = self.names if own_names is None else tuple(own_names)
        """As the model's files have them, where a card gives readable ones. A label may use either."""
        self.whole = self
        """All of the model's, where a card keeps only some. A label that is a number is a position among those."""
        self.outputs: Sequence[int] = range(len(self.names))
        """Each one's position in `whole`."""
        both = [*enumerate(self.own_names), *enumerate(self.names)]
        self._exact = {name: position for position, name in both}
        self._loose: dict[object, list[int]] = {}
        for key, position in dict.fromkeys((loose_name(name), position) for position, name in both):
            self._loose.setdefault(key, []).append(position)

    def chosen(self, keep: Sequence[str] | None, readable: Mapping[str, str], where: str) -> Self:
        """Those that a card keeps, in the model's order, under the names that it gives them."""
        whole = type(self)(self._renamed(readable, where), self.own_names) if readable else self
        if keep is None:
            return whole
        outputs = sorted({whole._in_card(name, f"{where}: keep") for name in keep})
        if len(outputs) == len(whole.names):
            return whole
        kept = type(self)([whole.names[at] for at in outputs], [whole.own_names[at] for at in outputs])
        kept.whole = whole
        kept.outputs = outputs
        return kept

    def _in_card(self, name: str, where: str) -> int:
        """The position of a class that a card names, or numbers."""
        found = self.find(name)
        if found is not None and found >= 0:
            return found
        if name.isdecimal() and int(name) < len(self.names) and not self._has_numbers:
            return int(name)
        cure = suggestion(name, self.names) if self.are_named else "They are only numbered: name them under classes."
        raise InputError(f'{where}: "{name}" is not one of the model\'s classes. {cure}')

    def _renamed(self, readable: Mapping[str, str], where: str) -> list[str]:
        renamed = {self._in_card(own, f"{where}: [names]"): name.strip() for own, name in readable.items()}
        names = [renamed.get(position, name) for position, name in enumerate(self.names)]
        uses = Counter(map(loose_name, names))
        for position, name in renamed.items():
            if uses[loose_name(name)] > 1 or self.find(name) not in (None, position):
                raise InputError(f'{where}: [names]: "{name}" is reserved, or names two classes. Give each its own.')
        return names

    @property
    def are_some(self) -> bool:
        """Whether the model has more."""
        return self.whole is not self

    @property
    def are_named(self) -> bool:
        """False for a model whose classes are only its outputs' numbers."""
        return any(name != str(position) for position, name in enumerate(self.whole.names))

    def card_order(self, order: Iterable[int]) -> list[str]:
        """A card's `classes`, where each of these outputs stands for the class that `order` gives it."""
        names = list(self.whole.own_names)
        for output, position in zip(self.outputs, order):
            names[output] = self.own_names[position]
        return names

    def of_whole(self, y: np.ndarray) -> np.ndarray:
        """Labels as a file of arrays has them, which does not depend on what is kept."""
        return np.where(y < 0, y, np.array(self.outputs)[y.clip(0)]) if self.are_some else y

    def find(self, text: str) -> int | None:
        """The position of the class with that name, or a special label's code, or None.

        Letter case, spacing, and 3.0 for 3 do not matter, unless they tell two classes apart.
        """
        if text in self._exact:
            return self._exact[text]
        matches = self._loose.get(loose_name(text)) or self._in_xml.get(text, [])
        return matches[0] if len(matches) == 1 else special_label(text)

    @cached_property
    def _in_xml(self) -> dict[str, list[int]]:
        """The names as a labelling tool got them, and so gives them back."""
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(visible(name), []).append(position)
        return positions

    def position(self, text: str, where: str) -> int:
        if (found := self.find(text)) is not None:
            return found
        if self.whole.find(text) is not None:
            raise _not_kept(text, where)
        cure = suggestion(text, self.names)
        if self.whole.names[0] == "0" and as_number(text) is None:
            cure = "Name the classes in the card, or with --classes."
        elif self.whole.names[0] != "0" and as_number(text) is not None:
            cure = f"In a text table a label is a name, not a position. {cure}"
        shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
        raise InputError(f'{where}: "{shown}" is not one of the model\'s classes. {cure}')

    def parse(self, text: str) -> Label | None:
        """A cell as a label, if it is one."""
        return self.find(text)

    def read(self, text: str, where: str) -> Label:
        return self.position(text, where)

    def name(self, label: Any) -> str:
        return self.names[label] if label >= 0 else {v: k for k, v in _SPECIAL.items()}[label]

    def own_name(self, label: Any) -> str:
        """The label's name in the model's own files, for what must outlast a card's readable names."""
        return self._as_own.name(label)

    @cached_property
    def _as_own(self) -> "Classes":
        return self if self.own_names == self.names else type(self)(self.own_names)

    def text_of(self, value: Any) -> str:
        """An answer in a Python dict as a cell. A number is a position, unless some class has a number for its name."""
        names = self.whole.names
        is_position = isinstance(value, Real) and value in range(len(names))
        return names[int(value)] if is_position and not self.whole._has_numbers else str(value)

    @cached_property
    def _has_numbers(self) -> bool:
        return any(as_number(name) is not None for name in (*self.names, *self.own_names))

    def blank(self, count: int, reason: int = UNLABELLED) -> np.ndarray:
        return np.full((count, *self.shape), reason, self.dtype)

    def array(self, labels: Collection[Label]) -> np.ndarray:
        y = self.blank(len(labels))
        for row, label in enumerate(labels):
            y[row] = label
        return y

    def as_numbers(self, y: np.ndarray) -> list[int]:
        """Each label as one whole number, which is how an audit's design stores it."""
        if self.are_stored_reversed:
            y = np.where(y < 0, y, len(self.names) - 1 - y)
        return list(y.tolist())

    def named(self, texts: Sequence[str], where: Callable[[int], str]) -> np.ndarray:
        """The labels in a column of text. `where` names a row, for an error."""
        labels: dict[str, Label] = {}
        for row, text in enumerate(texts):
            if text not in labels:
                labels[text] = self.read(text, where(row))
        return self.array([labels[text] for text in texts])

    def typed(self, values: Any, count: int, where: str) -> np.ndarray:
        """The labels in a typed column: an integer is a class's position, and text is its name."""
        y = one_each(values)
        if y.size != count:
            raise InputError(f"{where}: {count} inputs, but labels of shape {y.shape}. Give one for each input.")
        y = y.reshape(-1)
        if y.dtype == object and all(value is None or type(value) in (int, float) for value in y.tolist()):
            y = y.astype(np.float64)
        if y.dtype.kind not in "USO":
            numbers = np.nan_to_num(y.astype(np.float64), nan=UNLABELLED)
            is_one_hot = np.shape(values) == (count, len(self.names))
            if is_one_hot or not self.are_some:
                return self._of_numbers(numbers, where)
            return self._among_kept(self.whole._of_numbers(numbers, where), where)
        texts = ["" if v is None else v.decode() if isinstance(v, bytes) else str(v) for v in y.tolist()]
        return self.named(texts, lambda row: f"{where}, row {row}")

    def _of_numbers(self, y: np.ndarray, where: str) -> np.ndarray:
        if len(wrong := np.flatnonzero((y != y.round()) | (y < UNLABELLED) | (y >= len(self.names)))):
            raise InputError(
                f"{where}, row {wrong[0]}: the label {y[wrong[0]]:g} is not the position of a class. "
                f"Number them from 0 to {len(self.names) - 1}, or give their names."
            )
        return y.astype(np.int64)

    def _among_kept(self, y: np.ndarray, where: str) -> np.ndarray:
        """Positions among the kept classes, from positions among all of the model's."""
        if len(dropped := np.flatnonzero((y >= 0) & ~np.isin(y, self.outputs))):
            number = y[dropped[0]]
            raise _not_kept(self.whole.names[number], f"{where}, row {dropped[0]}, labelled {number}")
        return np.where(y < 0, y, np.searchsorted(self.outputs, y))

    def in_table(self, cells: list[str] | None, table: Table) -> tuple[list[str] | None, Sequence[str]]:
        """The answers in a file of labels, whose label column is `cells`; and the further headings that held them."""
        return cells, ()

    def in_columns(
        self, columns: Metadata, name: str, where: Callable[[int], str]
    ) -> tuple[np.ndarray, list[str]] | None:
        """The labels of a table that has no label column, and the headings that held them."""
        return None

    def by_name(self, positions: Any, names: Sequence[str], source: str) -> Any:
        """Labels that are positions in a data set's own list of `names`, as those names.

        The list's order may not be the model's. Where its names cannot be matched, the labels stay positions.
        """
        if self.are_some:
            return self.whole.by_name(positions, names, source)
        numbers = _numeric_column(positions)
        if numbers is None:
            return positions
        if (numbers != numbers.round()).any() or numbers.max(initial=0) >= len(names):
            notices.warn(
                f"{source}: its {len(names)} class names do not cover its labels, which are matched by position."
            )
            return positions
        numbers = numbers.astype(np.int64)
        if self._match_by_name(names, np.unique(numbers[numbers >= 0]), source):
            return [names[number] if number >= 0 else "" for number in numbers.tolist()]
        return numbers

    def _match_by_name(self, names: Sequence[str], used: np.ndarray, source: str) -> bool:
        """Whether the `used` ones of a data set's names are all the model's.

        If not, positions must stand in. That is refused where they are known to differ, and else warned of.
        """
        found = [self.find(name) for name in names]
        unknown = [names[number] for number in used if found[number] is None]
        # Where a model only numbers its classes, names such as "1" to "10" are not those numbers.
        comparable = self.are_named or None not in found or set(found) >= set(range(len(self.names)))
        if comparable and not unknown:
            return True
        moved = [name for number, name in enumerate(names) if found[number] not in (None, number)]
        if moved and comparable:
            raise InputError(
                f'{source}: its class "{unknown[0]}" is not one of the model\'s, and positions cannot stand in for '
                f'names, since "{moved[0]}" has another one in the model. Rename it, or drop its rows. '
                f"{suggestion(unknown[0], self.names)}"
            )
        if moved:
            warn_of_positions(names, source)
        elif self.are_named and Classes(names).are_named:
            notices.warn(
                f"{source}: {len(unknown)} of its class names ({first_few(unknown, 3)}) are not the model's, so its "
                "labels are matched by position. Check that both list their classes in one order, or give them the "
                "same names."
            )
        return False


def _numeric_column(labels: Any) -> np.ndarray | None:
    """One number for each label, with `UNLABELLED` for a missing one. None where they are anything else."""
    numbers = one_each(labels)
    if numbers.dtype == object and all(value is None or isinstance(value, int) for value in numbers.flat):
        numbers = numbers.astype(np.float64)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iuf":
        return None
    return np.nan_to_num(numbers, nan=UNLABELLED)


def _not_kept(name: str, where: str) -> InputError:
    return InputError(
        f'{where}: "{name}" is a class of the model that `keep` leaves out. Keep it too, drop its rows, '
        "or label them _other."
    )


def one_each(values: object) -> np.ndarray:
    """One value for each row, where they are given as one-hot rows or as a column. Other shapes stay."""
    y = np.asarray(values)
    if y.ndim == 2 and y.shape[1] == 1:
        return y[:, 0]
    return y.argmax(1) if y.ndim == 2 and y.dtype.kind in "fiub" and np.allclose(y.sum(1), 1) else y


def warn_of_positions(names: Sequence[str], source: str) -> None:
    notices.warn(
        f"{source}: its class names are numbers ({first_few(names, 4)}) that differ from their positions. The model's "
        "classes have no names, so positions are used. To match by name, name the classes in the card."
    )
