"""The files of an export, and names for them that cost the user no file of their own."""

from dataclasses import dataclass
from pathlib import Path

from sorespot.core import notices
from sorespot.core.card import Card
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.cards import card_bytes, is_sealed, sealed
from sorespot.core.runs.folder import write_file

_DEFAULT_NAME = Path("model.onnx")
_COMMAND = "export"


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder, and export would write a file there. Choose another --out.")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: exists already. Choose another --out, or add --overwrite.")


def check_onnx_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: export writes a file. Give --out a name that ends in .onnx.")
    _refuse_existing(path, overwrite)


def _is_the_model(card: Path, subject: Subject) -> bool:
    """Whether MODEL is that card, or is a folder that would stand for it from then on."""
    if subject.path is None:
        return False
    if subject.path.is_dir():
        return card.resolve() == (subject.path / "model.toml").resolve()
    return card.exists() and subject.path.exists() and card.samefile(subject.path)


def _is_earlier_export(card: Path) -> bool:
    return card.is_file() and is_sealed(card.read_bytes(), _COMMAND)


def _card_path(onnx: Path, subject: Subject, overwrite: bool) -> Path:
    """model.toml for model.onnx, or model.onnx.toml where that is taken."""
    usual = onnx.with_suffix(".toml")
    spare = onnx.with_name(f"{onnx.name}.toml")
    is_free = not usual.exists() and not _is_earlier_export(spare)
    if (is_free or (overwrite and _is_earlier_export(usual))) and not _is_the_model(usual, subject):
        return usual
    if _is_the_model(spare, subject):
        raise InputError(f"{spare}: is the model's own card, so it is not replaced. Choose another --out.")
    _refuse_existing(spare, overwrite)
    return spare


def _history_of(card: Card) -> bytes | None:
    """The content of its `trained_on` file."""
    if not card.trained_on:
        return None
    if not Path(card.trained_on).is_file():
        notices.skip("trained_on", f"{card.trained_on} is missing, so the new card does not name it")
        return None
    return Path(card.trained_on).read_bytes()


def _history_path(onnx: Path) -> Path:
    return onnx.with_suffix(".trained-on.txt")


@dataclass(frozen=True)
class Destination:
    path: Path | None
    """Of the ONNX file. None where nothing is to be written."""
    card_path: Path | None
    card: Card
    """The source's."""
    history: bytes | None

    @classmethod
    def of(cls, path: Path | None, subject: Subject, overwrite: bool) -> "Destination":
        """Refuses now, before the work, a file that may not be replaced."""
        history = _history_of(subject.card)
        if path is None:
            return cls(None, None, subject.card, history)
        copy = _history_path(path)
        if history is not None and not (copy.is_file() and copy.read_bytes() == history):
            _refuse_existing(copy, overwrite)
        return cls(path, _card_path(path, subject, overwrite), subject.card, history)

    @property
    def card_name(self) -> str:
        return (self.card_path or _DEFAULT_NAME.with_suffix(".toml")).name

    def files(self, onnx: bytes) -> dict[str, bytes]:
        """By name. The card is last, so that it never names a file that is not there yet."""
        path = self.path or _DEFAULT_NAME
        files = {path.name: onnx}
        history_name = None
        if self.history is not None:
            history_name = _history_path(path).name
            files[history_name] = self.history
        # The graph names its layers otherwise, and holds its own weights.
        dropped: dict[str, object] = {"weights": None, "arguments": {}, "layer": None}
        keys = dropped | {"model": path.name, "trained_on": history_name}
        files[self.card_name] = sealed(card_bytes(self.card.model_copy(update=keys)), _COMMAND)
        return files

    def write(self, onnx: bytes) -> None:
        assert self.path
        for name, content in self.files(onnx).items():
            write_file(self.path.with_name(name), content)
