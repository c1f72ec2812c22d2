"""A model that is known only by its predictions. A pretrained encoder may look at the inputs in its stead."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from sorespot.core import card as cards
from sorespot.core import notices, store
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes, loose_name
from sorespot.core.data.guessing import guessed_keys, label_names_in
from sorespot.core.data.prediction_fit import check_fit
from sorespot.core.data.prediction_rows import places_in
from sorespot.core.data.predictions import Known, Predictions, read_predictions
from sorespot.core.data.source import RowNumbers
from sorespot.core.data.tables import is_frame
from sorespot.core.errors import InputError, UnsupportedError, first_few
from sorespot.core.model.devices import chosen_device
from sorespot.core.model.encoder import Capability, Encoder, Origin, Reduce, Traced
from sorespot.core.model.layers import Edit, Layer
from sorespot.core.model.loading import Recipe
from sorespot.core.model.pretrained import encoder_specs, load_encoder, viewing_spec
from sorespot.core.model.subject import Subject
from sorespot.core.stats.thresholds import shortest_between
from sorespot.core.task import task_named

PREFIX = "predictions:"
COMMANDS = ("evaluate", "diff", "select", "estimate", "compare", "drift", "explain", "replay")
_WITHOUT_CONFIDENCES = ("evaluate", "diff", "replay")
_ONLY_A_FILE = "only its predictions are known"
_LONGEST_SIDE = 256
_USUAL_IMAGE = {"image": {"channels": 3, "size": (224, 224)}}


class _Blind(Encoder):
    """Sees nothing. A pass through it still sketches and measures each input."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self._finish(torch.zeros(1, 2), None, False)

    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Traced:
        return x.new_zeros(len(x), 2), []

    def weights_fingerprint(self) -> str:
        return ""


def blind_viewer(device: str) -> Subject:
    """For pictures, where no neurons can be read."""
    return Subject(
        _Blind(Origin(cards.validated(_USUAL_IMAGE | {"output": "logits"}, "viewer"), "viewer", None, device))
    )


class RecordedEncoder(Encoder):
    """Its layers are the viewer's, so that what the viewer sees is read as any model's neurons are."""

    def __init__(self, origin: Origin, predictions: Predictions, viewer: Encoder) -> None:
        super().__init__(origin)
        self.predictions = predictions
        self.layers = viewer.layers
        self.batch_size = viewer.batch_size
        self.probed = torch.zeros(1, predictions.scores.shape[1])
        self.ending = None
        self.ending_removed = False
        self.lacks = dict.fromkeys(get_args(Capability), _ONLY_A_FILE)
        if viewer.can("neurons"):
            del self.lacks["neurons"]
        if not predictions.is_hard:
            del self.lacks["confidences"]
        if predictions.is_complete and not predictions.is_hard:
            del self.lacks["every class's score"]

    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Traced:
        raise UnsupportedError(f"{self.name}: this needs to run the model, but {_ONLY_A_FILE}. Give the model itself.")

    def weights_fingerprint(self) -> str:
        predictions = self.predictions
        scores = predictions.in_sorted_order[1] if predictions.in_sorted_order else predictions.scores
        return store.fingerprint(list(predictions.ids), scores)


class Recorded(Subject):
    def __init__(self, encoder: RecordedEncoder, viewer: Subject) -> None:
        super().__init__(encoder)
        self.predictions = encoder.predictions
        self.viewer = viewer
        self.budget = viewer.budget
        self.classes.are_stored_reversed = self.predictions.in_sorted_order is not None
        self.has_embedding = not isinstance(viewer.encoder, _Blind)
        self._places: dict[Source, np.ndarray] = {}

    def places(self, source: Source) -> np.ndarray:
        """Each input's place in the file, or -1. The first source that is asked about has the first claim."""
        if source not in self._places:
            self._places[source] = self._of_further(source) if self._places else self._of_first(source)
        return self._places[source]

    def _of_first(self, source: Source) -> np.ndarray:
        places = places_in(self.predictions, source)
        if (places < 0).all():
            raise InputError(
                f"{self.name}: none of its ids ({first_few(self.predictions.ids, 2)}) is in {source.name}, whose ids "
                f'look like "{source.ids[0]}". Use the same ids in both.'
            )
        rows = np.flatnonzero(self._is_answered(places))
        answers = self.head.decide(self._logits_at(places[rows])).cpu().numpy()
        check_fit(self.predictions, source, self.classes, rows, answers)
        return places

    def _of_further(self, source: Source) -> np.ndarray:
        """The places of a later source's inputs, among those that the first left.

        Two sets of data often use the same ids for different inputs, as numbered rows always do.
        """
        first, taken = next(iter(self._places.items()))
        if source.fingerprint and source.fingerprint == first.fingerprint:
            return taken
        if isinstance(source.ids, RowNumbers):
            return np.full(len(source), -1)
        return places_in(self.predictions, source, set(taken.tolist()))

    def _is_answered(self, places: np.ndarray) -> np.ndarray:
        return np.asarray((places >= 0) & np.isfinite(self.predictions.scores).all(1)[places])

    def _logits_at(self, places: np.ndarray) -> Tensor:
        return self.head.logits(torch.from_numpy(self.predictions.scores[places])).float().to(self.device)

    def answers(self, source: Source) -> np.ndarray:
        return self._is_answered(self.places(source))

    def recorded_logits(self, source: Source, rows: np.ndarray) -> Tensor:
        return self._logits_at(self.places(source)[rows])

    def tell_unused(self) -> None:
        used = {at for places in self._places.values() for at in places.tolist()}
        names = {self.predictions.ids[at] for at in used if at >= 0}
        if unused := [name for name in self.predictions.ids if name not in names]:
            notices.warn(f"{self.name}: {len(unused):,} predictions are for no input here ({first_few(unused, 3)}).")

    @cached_property
    def format_1_fingerprint(self) -> str:
        stored = self.predictions.in_sorted_order
        settings = tuple(stored[0]) if stored else self.classes.own_names, self.card.task, self.card.threshold
        return store.fingerprint(self.encoder.weights_fingerprint(), *settings)

    @cached_property
    def behaviour(self) -> str:
        return store.fingerprint(self.fingerprint, self.classes.names, self.viewer.behaviour)


def _threshold_used(predictions: Predictions) -> float | None:
    """The threshold between two classes that explains the file's answers, where those are not the likeliest classes."""
    if predictions.answers is None:
        return None
    answers = Classes(predictions.classes).named(predictions.answers, lambda _: predictions.name)
    scores = predictions.scores
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if predictions.output == "probabilities" else 0 * scores, scores])
    known = np.flatnonzero((answers >= 0) & np.isfinite(scores).all(1))
    odd = known[scores[known, answers[known]] < scores[known].max(1)]
    if not len(odd):
        return None
    if scores.shape[1] == 2:
        probabilities = torch.from_numpy(scores).softmax(1).numpy() if predictions.output == "logits" else scores
        of_second = probabilities[known, 1]
        low = of_second[answers[known] == 0].max(initial=0)
        high = of_second[answers[known] == 1].min(initial=1)
        if low < high:
            threshold = shortest_between(float(low), float(high))
            notices.warn(f"{predictions.name}: its answers show a threshold of {threshold}, which is used.")
            return threshold
    raise InputError(
        f'{predictions.name}: "{predictions.ids[odd[0]]}" is called {predictions.answers[odd[0]]}, but another class '
        'has a higher score. Remove the scores, and keep "predicted" and "confidence"; or remove "predicted".'
    )


def _input_keys(data: Any, known: Mapping[str, Any]) -> dict[str, Any]:
    """Card keys that read the inputs about as they are stored, since no model says how it takes them."""
    keys: dict[str, Any] = guessed_keys(data, known, mixed=True) or ({} if "audio" in known else _USUAL_IMAGE)
    if (size := keys.get("image", {}).get("size")) and max(size) > _LONGEST_SIDE:
        keys = cards.merged(keys, {"image": {"size": [max(1, side * _LONGEST_SIDE // max(size)) for side in size]}})
    return cards.merged(keys, known)


def _own_names_in(data: Any, card: cards.Card) -> list[str]:
    """The data's classes, as the file has them."""
    own = {loose_name(readable): name for name, readable in card.names.items()}
    return list(dict.fromkeys(own.get(loose_name(label), label) for label in label_names_in(data)))


class _Table(NamedTuple):
    """Where the predictions are, and the card keys that came with them."""

    name: str
    path: Path | None
    """None for a data frame."""
    keys: dict[str, Any]


def _table_of(recipe: Recipe) -> _Table | None:
    if is_frame(recipe.model):
        return _Table("predictions", None, dict(recipe.overrides))
    name, card_path, keys = recipe.card_keys()
    spec = keys.pop("model", "")
    if not spec.lower().startswith(PREFIX):
        return None
    folder = card_path.parent if card_path else recipe.folder
    return _Table(name, folder / Path(spec[len(PREFIX) :].strip()).expanduser(), keys)


def _require_enough(predictions: Predictions, name: str, command: str, given: cards.Card) -> None:
    """Refuse predictions that hold less than the command or the card needs."""
    if predictions.is_hard and (command not in _WITHOUT_CONFIDENCES or given.threshold is not None):
        needing = "a threshold" if command in _WITHOUT_CONFIDENCES else f"`{command}`"
        raise UnsupportedError(
            f'{name}: has answers alone, and {needing} needs to know how sure they are. Add a column "confidence", '
            "or a score for each class."
        )
    if given.keep and (predictions.is_hard or not predictions.is_complete):
        raise UnsupportedError(f"{name}: `keep` chooses among the classes, and so needs a score for each. Save those.")


def _viewer(origin: Origin, encoder: Any, device: object) -> tuple[Subject, Origin]:
    """What sees the inputs in the model's stead, and the origin on its device. Without an encoder, it is blind."""
    plain: dict[str, Any] = {
        "task": "classification",
        "classes": None,
        "threshold": None,
        "output": "logits",
        "keep": None,
        "names": {},
    }
    blind = Subject(_Blind(replace(origin, card=origin.card.model_copy(update=plain))))
    spec = viewing_spec(encoder_specs(encoder, blind.medium))
    if spec is None:
        return blind, origin
    viewer = load_encoder(spec, blind.medium, device)
    return viewer, replace(origin, device=str(viewer.device))


def _card(viewer: Subject, given: cards.Card, predictions: Predictions) -> cards.Card:
    """A card that reads inputs as the viewer does, and outputs as the predictions have them."""
    of_outputs: dict[str, Any] = {
        "task": given.task,
        "classes": tuple(predictions.classes),
        "keep": given.keep,
        "names": given.names,
        "output": predictions.output,
        "layer": None,
        "threshold": given.threshold or _threshold_used(predictions),
        "model": None,
        "weights": None,
        "trained_on": given.trained_on,
    }
    return viewer.card.model_copy(update=of_outputs)


def recorded_subject(recipe: Recipe, command: str, data: Any, encoder: Any) -> Recorded | None:
    """The model that a table of predictions stands for, or None if the recipe's model is no such table."""
    table = _table_of(recipe)
    if table is None:
        return None
    name, path, keys = table
    if command not in COMMANDS:
        raise UnsupportedError(
            f"{name}: `{command}` runs the model, but {_ONLY_A_FILE}. These work: {', '.join(COMMANDS)}."
        )
    given = cards.validated(_input_keys(data, keys), name)
    task = task_named(given.task)
    task.require("predictions in place of a model")
    known = Known(given.classes or (), _own_names_in(data, given), task if "task" in keys else None, given.output)
    predictions = read_predictions(path or recipe.model, known)
    _require_enough(predictions, name, command, given)
    if given.threshold and predictions.in_sorted_order:
        notices.warn(f"{name}: the threshold is on its own column, which speaks for {predictions.classes[1]}.")
    origin = Origin(given, name, path, chosen_device(recipe.device), recipe.batch_size)
    viewer, origin = _viewer(origin, encoder, recipe.device)
    origin = replace(origin, card=_card(viewer, given, predictions))
    return Recorded(RecordedEncoder(origin, predictions, viewer.encoder), viewer)
