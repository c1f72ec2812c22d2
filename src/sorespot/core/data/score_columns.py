"""Which columns of a table of predictions hold the classes' scores. Others may hold true labels, or measurements."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core.data.classes import Classes, special_label
from sorespot.core.data.tables import Table
from sorespot.core.errors import InputError, first_few

ROUNDING = 0.005  # of each probability, where a table has two decimals
_MOST_ROUNDING = 0.1  # of their sum
_WORDS = r"prob(?:a|s|ability)?|scores?|logits?|pred|conf"
_PREFIX = re.compile(rf"(?i)(?:(?:{_WORDS}|p|class)[ _.:(\[-]+|(?:p|logit)(?=\d))")
_SUFFIX = re.compile(rf"(?i)[ _.-]+(?:{_WORDS})$")
_FEWEST_FOR_A_SIGN = 20
"""With fewer rows, a class's logit may well be positive in them all."""

Columns = dict[str, np.ndarray]
"""By the name of their class."""


@dataclass(frozen=True)
class ScoreColumns:
    scores: Columns
    mark: str = ""
    """What their titles have besides the name of a class, such as "prob_"."""
    may_have_strays: bool = False
    """Whether nothing shows that each is a class."""

    @property
    def are_ticks(self) -> bool:
        return all(map(are_ticks, self.scores.values()))

    @property
    def are_the_models(self) -> bool:
        """Whether their titles say so."""
        return bool(self.mark) and not self.mark.startswith("class")


def are_ticks(values: np.ndarray) -> bool:
    """Whether there are only 0 and 1, as in true labels and in hard answers."""
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def numbers_in(cells: Sequence[str]) -> np.ndarray | None:
    """None for a column of text."""
    texts = np.array([cell.replace(",", ".") for cell in cells], str)
    try:
        return texts.astype(float)
    except ValueError:
        texts = np.array(["nan" if special_label(text) is not None else text for text in texts.tolist()])
    try:
        return np.char.rstrip(texts, "% ").astype(float) / np.where(np.char.endswith(texts, "%"), 100, 1)
    except ValueError:
        return None


def scores_in(table: Table, cells: Sequence[str]) -> np.ndarray:
    """The numbers of a column that must hold nothing else."""
    if (numbers := numbers_in(cells)) is None:
        at = next(at for at, cell in enumerate(cells) if numbers_in([cell]) is None)
        raise InputError(f'{table.where(at)}: the score "{cells[at]}" is not a number.')
    return numbers


def slack_of(scores: np.ndarray) -> float:
    """How far rounding may move a row's sum."""
    return min(ROUNDING * scores.shape[1], _MOST_ROUNDING) + 1e-6


def as_probabilities(scores: np.ndarray) -> np.ndarray | None:
    """If each row adds up to 1, or to 100. Beside other numbers, an empty cell is then 0."""
    if scores.shape[1] < 2 or (scores < 0).any():
        return None
    filled = ~np.isnan(scores).all(1)
    sums = np.nansum(scores[filled], 1)
    for whole in (1, 100):
        if (np.abs(sums / whole - 1) <= slack_of(scores)).all():
            return np.where(filled[:, None], np.nan_to_num(scores), np.nan) / whole
    return None


def _is_class(title: str, known: Classes) -> bool:
    return known.find(title) in range(len(known.names))


def _mark_and_name(title: str, known: Classes) -> tuple[str, str]:
    if _is_class(title, known):
        return "", title
    if prefix := _PREFIX.match(title):
        closing = {"(": ")", "[": "]"}.get(prefix[0][-1], "")
        return prefix[0].lower(), title[prefix.end() :].removesuffix(closing)
    if suffix := _SUFFIX.search(title):
        return suffix[0].lower(), title[: suffix.start()]
    return "", title


def _is_mark(mark: str, names: Collection[str], titles: Collection[str], known: Classes) -> bool:
    """Whether it marks the scores of those names. A p_value or a mean_score is just a title."""
    if any(name in titles or _is_class(name, known) for name in names):
        return True
    return mark[0].isalpha() and (len(names) > 1 or not known.names)


def _families(table: Table, known: Classes, reserved: Collection[str]) -> dict[str, dict[str, str]]:
    """The sets of columns that could be the scores. By their mark, each has its headings by the name of their class."""
    titles = {heading: table.titles.get(heading, heading) for heading in table.columns}
    titles = {heading: t for heading, t in titles.items() if heading not in reserved or _is_class(t, known)}
    by_mark: dict[str, dict[str, str]] = defaultdict(dict)
    for heading, title in titles.items():
        mark, name = _mark_and_name(title, known)
        by_mark[mark][name] = heading
    written = set(titles.values())
    families = {mark: family for mark, family in by_mark.items() if mark and _is_mark(mark, family, written, known)}
    marked = {heading for family in families.values() for heading in family.values()}
    sizes = {mark: len(family) for mark, family in families.items()}
    families[""] = {title: heading for heading, title in titles.items() if heading not in marked}
    sizes[""] = sum(_is_class(title, known) for title in families[""])
    return {mark: family for mark, family in families.items() if sizes[mark] == max(sizes.values())}


def _read(table: Table, family: dict[str, str], is_marked: bool, known: Classes) -> Columns:
    columns = {}
    for name, heading in family.items():
        if is_marked or _is_class(name, known):
            columns[name] = scores_in(table, table.columns[heading])
        elif (numbers := numbers_in(table.columns[heading])) is not None:
            columns[name] = numbers
    return columns


def _is_share(values: np.ndarray) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _without_measurements(columns: Columns, sure: Collection[str]) -> ScoreColumns:
    """Those that add up to 1 are all the classes. A column of whole numbers is no score, unless it is `sure`."""
    fractional = {name: v for name, v in columns.items() if name in sure or (v % 1 > 0).any() or not (v != 0).any()}
    shares = {name: values for name, values in fractional.items() if _is_share(values)}
    for some in filter(None, ({name: columns[name] for name in sure}, columns, fractional, shares)):
        if as_probabilities(np.stack(list(some.values()), 1)) is not None:
            return ScoreColumns({name: v for name, v in columns.items() if name in some or (v == 0).all()})
    kept = {name: values for name, values in fractional.items() if not np.isnan(values).all()}
    return ScoreColumns(kept, may_have_strays=bool(kept.keys() - sure))


def _classes_among(columns: Columns, mark: str, known: Classes, are_stated: bool) -> ScoreColumns:
    named = {known.find(name): values for name, values in columns.items()}
    if are_stated and all(position in named for position in range(len(known.names))):
        return ScoreColumns({name: named[position] for position, name in enumerate(known.names)}, mark)
    sure = [name for name in columns if mark or _is_class(name, known)]
    numbered = [name for name in columns if name.isdigit()]
    if not mark and len(numbered) > 1 and set(numbered) == set(map(str, range(len(numbered)))):
        columns = {name: columns[name] for name in columns if name in numbered or name in sure}
        sure = list(columns)
    return replace(_without_measurements(columns, sure), mark=mark)


def stray_refusal(name: str, title: str, sign: str) -> InputError:
    return InputError(
        f'{name}: the column "{title}" may be a class or something else: {sign}. '
        "Name the classes with --classes, or head each with logit_ or prob_ before its name."
    )


def _refuse_unlike(name: str, columns: Columns, known: Classes) -> None:
    """A column on another scale than the rest is most likely a measurement, such as a latency."""
    has_shares = sum(map(_is_share, columns.values())) >= len(columns) / 2
    has_logits = any((values < 0).any() for values in columns.values())
    for title, values in columns.items():
        if _is_class(title, known):
            continue
        if has_shares and not _is_share(values):
            raise stray_refusal(name, title, "it leaves 0..1, and the other scores do not")
        if has_logits and not (values < 0).any() and len(values) >= _FEWEST_FOR_A_SIGN:
            raise stray_refusal(name, title, "it is never negative, as the other logits are")


def score_columns(
    table: Table, stated: Sequence[str], labels: Sequence[str], reserved: Collection[str], idle: Collection[str]
) -> ScoreColumns:
    """`stated` are the classes that the user named, and `labels` those that the data has.

    The `reserved` headings are no classes, and of those the `idle` ones cannot hold a model's output either.
    """
    known = Classes(stated or labels)
    families = _families(table, known, reserved)
    rivals = [
        _classes_among(_read(table, family, bool(mark), known), mark, known, bool(stated))
        for mark, family in families.items()
    ]
    chosen = min(rivals, key=lambda one: (one.are_ticks, not one.are_the_models))
    if chosen.scores and chosen.are_ticks and not chosen.are_the_models:
        taken = Classes(chosen.scores)
        own = {heading for name, heading in families[chosen.mark].items() if _is_class(name, taken)}
        if others := [heading for heading in table.columns if heading not in own and heading not in idle]:
            raise InputError(
                f"{table.path}: {first_few(list(chosen.scores), 3)} hold only 0 and 1, so they may be the true labels, "
                f'and "{others[0]}" the model\'s output. Head its columns with pred_ or prob_ before each class.'
            )
    if chosen.may_have_strays:
        _refuse_unlike(str(table.path), chosen.scores, known)
    return chosen
