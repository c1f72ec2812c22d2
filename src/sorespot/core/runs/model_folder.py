"""A trained model as a folder that can be moved or committed: its weights, its card, and what the card names."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

import safetensors.torch

from sorespot.core import notices
from sorespot.core.data.hashing import hashes_bytes
from sorespot.core.model import Subject
from sorespot.core.model.code_copy import code_copy
from sorespot.core.model.huggingface import ImageTower
from sorespot.core.model.towers import PictureTower
from sorespot.core.runs.cards import card_bytes
from sorespot.core.runs.trial_load import existing_paths, trial_load

_CARD = "model.toml"
_WEIGHTS = "model.safetensors"
_TRAINED_ON = "trained-on.txt"
_CODE = "code"
_BASE = "base"
_CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")
_TOKENIZER = ("tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt", "spiece.model")
_PRETRAINED = ("model*.safetensors", "model.safetensors.index.json", "pytorch_model*.bin*")


@dataclass(frozen=True)
class _Layout:
    spec: str
    """The card's `model`."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What that needs, beside the weights."""
    outside: tuple[str, ...] = ()
    """The paths outside the folder that its code names."""
    tie: str | None = None
    """Why the folder will not load on another machine, and the cure."""


_layouts: WeakKeyDictionary[Subject, _Layout] = WeakKeyDictionary()
"""So that what is told and what is written agree, and the model is built again only once."""


def model_files(subject: Subject, trained_on: set[str]) -> Iterator[tuple[str, bytes]]:
    """Each file's path in the folder, and its content."""
    return _files(subject, _layout_of(subject), trained_on)


def tell_if_tied(subject: Subject) -> None:
    """Say so where the folder of `model_files` needs something outside itself. Call it before the run finishes."""
    if tie := _layout_of(subject).tie:
        notices.skip("a model folder that can be moved", tie)


def _files(subject: Subject, layout: _Layout, trained_on: set[str]) -> Iterator[tuple[str, bytes]]:
    state = subject.encoder.module.state_dict()
    weights = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    yield _WEIGHTS, safetensors.torch.save(weights, {"format": "pt"})  # transformers asks for the format
    yield _TRAINED_ON, hashes_bytes(trained_on)
    yield from layout.files.items()
    keys = {"model": layout.spec, "weights": _WEIGHTS, "trained_on": _TRAINED_ON}
    yield _CARD, card_bytes(subject.card.model_copy(update=keys))


def _layout_of(subject: Subject) -> _Layout:
    if subject not in _layouts:
        _layouts[subject] = _chosen_layout(subject)
    return _layouts[subject]


def _chosen_layout(subject: Subject) -> _Layout:
    """The first that gives the model's outputs when it is loaded elsewhere, or else the model where it lies."""
    kind = type(subject.encoder.module)
    spec = subject.card.model or f"{kind.__module__}:{kind.__qualname__}"
    if spec.startswith("__main__:"):
        cure = "Put the class in a file, and name that in the card as FILE.py:CLASS"
        return _Layout(spec, tie=f"{_CARD} names {spec}, which only this script or notebook has. {cure}")
    named = existing_paths(subject.card.arguments.values())
    failure = None
    for layout in _candidates(subject, spec):
        trial = trial_load(subject, _files(subject, layout, set()), _CARD)
        if not trial.failure:
            return _with_ties(layout, [*trial.outside, *named, *layout.outside])
        failure = trial.failure
    if failure:
        cure = "Name a factory there that builds it from its code and [arguments] alone"
        return _Layout(spec, tie=f"{_CARD} names {spec}, since a copy in the folder {failure}. {cure}")
    return _with_ties(_Layout(spec), named)


def _with_ties(layout: _Layout, outside: list[str]) -> _Layout:
    if not outside:
        return layout
    return replace(layout, tie=f"the model's code or arguments name {outside[0]}, which is not copied. Keep it there")


def _candidates(subject: Subject, spec: str) -> Iterator[_Layout]:
    """The smallest first. There are none for a hub's name, or for the factory of an installed library."""
    place = Path(spec.removeprefix("hf:").removeprefix("timm:"))
    if (place / _CONFIGS[0]).is_file():
        # Beside its config, model.safetensors serves as the pretrained weights too. A tower renames them.
        if not any(isinstance(part, ImageTower | PictureTower) for part in subject.encoder.module.modules()):
            yield _Layout(".", _matching(place, _CONFIGS))
        yield _Layout(_BASE, _inside(_BASE, _matching(place, (*_CONFIGS, *_TOKENIZER, *_PRETRAINED))))
    elif place.is_file():
        yield _Layout(f"{_BASE}/{place.name}", _inside(_BASE, {place.name: place.read_bytes()}))
    elif code := code_copy(spec, subject.encoder):
        yield _Layout(f"{_CODE}/{code.spec}", _inside(_CODE, code.files), tuple(existing_paths(code.texts())))
    elif Path(spec).is_absolute() or not subject.card.model:
        yield _Layout(spec)  # a file that is gone, or a library's class in memory: the trial says what is wrong


def _matching(folder: Path, patterns: Iterable[str]) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for pattern in patterns for file in folder.glob(pattern) if file.is_file()}


def _inside(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {Path(folder, name).as_posix(): content for name, content in sorted(files.items())}
