"""What a cell means, however it is spelt. Ids, class names and metadata are all read here."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import lru_cache, partial
from itertools import islice

from dateutil import parser as dates

from sorespot.core import notices

Quantity = Decimal | datetime
Reader = Callable[[str], Quantity | None]

MISSING = frozenset({"", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "nat", "null", "?"})
_NO_NUMBER = frozenset({"none", "-"})
_LOOKED_AT = 1000  # values of a column, to tell how it is written
_NUMBERS = {
    mark: re.compile(
        rf"[$€£]? ?([+-]?(?:(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d{1,3})?) ?([%$€£]?)"
    )
    for mark, group in (".,", ",.")
}
_VERSIONS_OR_CODES = re.compile(r"(\d+\.\d*[1-9])0* (?:\1)0*|\d+(e\d+)? \d+(e\d+)?", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([t ]\d\d:[-+\d:.z]*)?")
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d\d|\d{4})(?![\d./-])")
_YEAR_FIRST = re.compile(r"\d{4}([./-])\d\d?\1\d\d?(?![\d./-])")
_MONTH_NAMED = re.compile(r"(?=.*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(?=.*\b\d{4}\b).*\b\d\d?\b")


def folded(text: str) -> str:
    """Without differences of Unicode form, letter case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def as_number(text: str) -> Decimal | None:
    """The number that a spreadsheet would see in an id or a class name."""
    try:
        number = Decimal(text.removeprefix("'").replace(",", "."))
    except InvalidOperation:
        return None
    return number if number.is_finite() and "_" not in text else None


@lru_cache(1024)
def as_mark(text: str) -> str:
    """A tick or an answer in one spelling, such as "1" for "1.0e+00", and "nan" for "n/a"."""
    text = folded(text).replace("−", "-")
    if (number := as_number(text)) is not None and number in (-1, 0, 1):
        return str(int(number))
    return "nan" if text and text in MISSING else text


def _number(decimal_marks: str, text: str) -> Decimal | None:
    for mark in decimal_marks:
        if match := _NUMBERS[mark].fullmatch(text.replace("−", "-")):
            digits = re.sub(rf"[^\d{mark}e+-]", "", match[1]).replace(",", ".")
            return Decimal(digits).scaleb(-2) if match[2] == "%" else Decimal(digits)
    return None


def _date(day_first: bool, text: str) -> datetime | None:
    try:
        if year_last := _YEAR_LAST.match(text):
            moment = dates.parse(text.upper(), dayfirst=day_first)
        elif _ISO_DATE.fullmatch(text):
            moment = datetime.fromisoformat(text.upper())
        elif _YEAR_FIRST.match(text) or _MONTH_NAMED.match(text):
            moment = dates.parse(text.upper())
        else:
            return None
    except (ValueError, OverflowError):
        return None
    if year_last and moment.day != int(year_last[1 if day_first else 3]):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _date_reader(heading: str, texts: Collection[str]) -> Reader | None:
    """The reader for a column of dates. None where nothing shows whether the day or the month comes first."""
    year_last = [match for text in texts if (match := _YEAR_LAST.match(text))]
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in year_last)
    month_first = any(int(match[3]) > 12 for match in year_last)
    if year_last and not day_first and not month_first:
        example = year_last[0][0]
        notices.skip(
            f"ranges of {heading}", f'"{example}" could have its day or its month first. Write dates as 2025-12-31'
        )
        return None
    return partial(_date, day_first)


def _reader(heading: str, texts: Collection[str]) -> Reader | None:
    """The reader for a column's one way to write numbers or dates, which its values show. None for words."""
    sample = list(islice(texts, _LOOKED_AT))

    def read_by(read: Reader) -> set[str]:
        return {text for text in sample if read(text) is not None}

    points = read_by(partial(_number, "."))
    commas = read_by(partial(_number, ","))
    numbers = len(points | commas)
    moments = len(read_by(partial(_date, False)) | read_by(partial(_date, True)))
    if 2 * max(numbers, moments) <= len(sample):  # a few words, such as "unknown", may be among them
        return None
    if moments > numbers:
        return _date_reader(heading, texts)
    if points == commas and (grouped := next((text for text in sample if "," in text and text in points), None)):
        notices.warn(f'{heading}: the comma in "{grouped}" is taken to mark thousands. For decimals, use a point.')
    return partial(_number, ".," if len(points) >= len(commas) else ",.")


class Column(Sequence[str]):
    """A column of metadata in which each value has one spelling, its first. A missing value is empty."""

    def __init__(self, heading: str, cells: Sequence[str]) -> None:
        self.cells = cells
        texts = {cell: folded(cell) for cell in dict.fromkeys(cells)}
        # Among codes such as EU and APAC, NA is North America.
        has_codes = any(re.fullmatch("[A-Z]{2,5}", cell) for cell, text in texts.items() if text not in MISSING)
        self._missing = MISSING - {"na"} if has_codes else MISSING
        self._read = _reader(heading, [text for text in texts.values() if text not in self._missing | _NO_NUMBER])
        self._by_key: dict[object, str] = {"": ""}
        self._spelling = {cell: self._by_key.setdefault(self._key(text), cell) for cell, text in texts.items()}
        self.quantities = {cell: key for key, cell in self._by_key.items() if isinstance(key, Decimal | datetime)}
        self._in_percent = any(cell.endswith("%") for cell in self.quantities)
        for cell, first in self._spelling.items():
            if cell != first and self._read and _VERSIONS_OR_CODES.fullmatch(f"{cell} {first}"):
                notices.warn(
                    f'{heading}: "{first}" and "{cell}" are one number. For versions or codes, write "v{cell}".'
                )
                break

    def _key(self, text: str) -> object:
        if text in self._missing or (self._read and text in _NO_NUMBER):
            return ""
        if self._read:
            return text if (quantity := self._read(text)) is None else quantity
        return re.sub(r"^(\d+)\.0+$", r"\1", text)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, row: int) -> str:  # type: ignore[override]
        return self._spelling[self.cells[row]]

    def find(self, typed: str) -> str:
        """The column's own spelling of a value, if it has that value."""
        return self._by_key.get(self._key(folded(typed)), typed)

    @property
    def has_dates(self) -> bool:
        return isinstance(next(iter(self.quantities.values()), None), datetime)

    def number(self, value: str) -> float:
        """For putting values in order: a number as it is written, or a date's days since 1970. NaN for a word."""
        quantity = self.quantities.get(value)
        if isinstance(quantity, datetime):
            return quantity.timestamp() / 86400
        return math.nan if quantity is None else float(quantity * (100 if self._in_percent else 1))

    def shown(self, number: float) -> str:
        if self.has_dates:
            return f"{datetime.fromtimestamp(round(number * 86400), UTC):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
        return f"{number:.15g}" + "%" * self._in_percent
