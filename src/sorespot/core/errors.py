"""The errors that a user can act on. Any other exception is a bug of ours."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


class InputError(ValueError):
    """Bad usage or input. The message names the file, the cause and the cure.

    Write an option as its flag. For a caller in Python, `naming_parameters` turns that into the parameter's name.
    """


class UnsupportedError(InputError):
    """The model lacks something that the command needs, such as gradients."""


class UnreadableError(InputError):
    """One input cannot be decoded. It is skipped and listed, and the rest go on."""


def first_few(names: Sequence[str], most: int) -> str:
    """A list for a sentence. Names may hold commas, as ImageNet's classes do."""
    separator = "; " if any("," in name for name in names) else ", "
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def count(number: int, noun: str, plural: str = "") -> str:
    """A number with its noun, as in "1 input" or "1,200 inputs"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def capitalised(words: str) -> str:
    """The words as the start of a sentence. A name such as mAP keeps its spelling."""
    first = words.partition(" ")[0]
    return words if first[1:] != first[1:].lower() else words[:1].upper() + words[1:]


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The closing sentence of a message about a word that is not among `choices`."""
    known = list(choices)
    with_synonym = [choice for choice in known if word.casefold() in choice.casefold().split(", ")]
    if close := with_synonym or difflib.get_close_matches(word, known, n=1):
        return f'Did you mean "{close[0]}"?'
    choose = f"Choose from: {first_few(known, 15)}"
    return choose if choose.endswith("...") else f"{choose}."


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {module}, which did not load ({first_line(error)}). "
            f'In the sorespot checkout, run: pip install ".[{extra}]"'
        ) from error
