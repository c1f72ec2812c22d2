"""The size for a model that takes any, which only its answers can show."""

from collections.abc import Iterator

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import first_few
from sorespot.core.medium import medium_of
from sorespot.core.model import Subject
from sorespot.core.model.devices import is_out_of_memory
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.loading import Opened
from sorespot.core.passes import Runner
from sorespot.core.preflight import card_check
from sorespot.core.preflight.contest import GROWTH, HEAT, first_heat, may_catch_up
from sorespot.core.preflight.judges import Marks
from sorespot.features.init.mending import amended

Size = tuple[int, int]
_USUAL_SIDES = (224, 256, 299, 384, 128, 96, 64, 32)
_LARGEST_OWN = 512
"""Hardly any model is trained on photos as large as a camera makes them."""
_FINALISTS = 2  # sizes that may go on to the whole sample
_MOST_INPUTS = 216
_LIKELY = 2.0  # the lead, in standard errors, that changes the size
_LEANING = 1.0  # within this, two sizes are level


def likeliest(own: Size) -> Size:
    """Before any trial. Small pictures and those of a usual size were made for a model, and photos were not."""
    return own if max(own) <= 128 or (own[0] == own[1] and own[0] in _USUAL_SIDES) else (224, 224)


def at_size(opened: Opened, encoder: Encoder, size: Size) -> Encoder:
    keys = encoder.card.model_dump(exclude_unset=True)
    return opened.given(keys).given({"image": {"size": size}}).encoder()


def _takes_its_size(resized: Encoder, outputs: int) -> bool:
    try:
        return resized.outputs(resized.medium.probes(1)).shape[1] == outputs
    except Exception as error:  # the user's network may refuse a size with any error
        if is_out_of_memory(error):
            raise
        return False


def other_sizes(opened: Opened, encoder: Encoder, own: Size | None) -> Iterator[Encoder]:
    """The model at each other size that it takes, fit only to give outputs. It ends if a larger one is refused."""
    if not encoder.card.image or {"size", "resize"} & opened.known.get("image", {}).keys():
        return
    sizes = dict.fromkeys([*([own] if own and max(own) <= _LARGEST_OWN else []), *zip(_USUAL_SIDES, _USUAL_SIDES)])
    current = encoder.card.image.size
    largest = max(224, 2 * max(own or encoder.card.image.size))
    for size in (size for size in sizes if size != current and max(size) <= largest):
        resized = amended(encoder, {"image": {"size": size}})
        if _takes_its_size(resized, encoder.probed.shape[1]):
            yield resized
        elif min(size) >= max(current):
            return


def _words(subject: Subject) -> str:
    return "{}×{}".format(*medium_of(subject.card).shape[1:])


class _SizeTrials:
    """The answers to the first inputs of one sample, at each size. No input is run twice at a size."""

    def __init__(self, subject: Subject, source: Source) -> None:
        self._check = card_check(Runner(subject), source)
        self._source = source
        self._y = self._check.labels()
        self.own = self._check.subject
        rows = self._check.fair_sample(self._y)
        seen = Runner(self.own, cached=True).read(self._check.source, np.sort(rows[:_MOST_INPUTS]))
        self.rows = rows[np.isin(rows, seen.rows)]
        self._logits = {self.own: seen.logits.cpu()[np.searchsorted(seen.rows, self.rows)]}

    def _answers(self, subject: Subject, rows: np.ndarray) -> torch.Tensor:
        """The logits, all level where there are none. They are cached, for the trials at a size that wins."""
        source = self._source.for_medium(subject.medium)
        seen = Runner(subject, cached=True).table(source).read(subject, source, np.sort(rows))
        found = dict(zip(seen.rows.tolist(), seen.logits.cpu()))
        level = torch.zeros_like(self._logits[self.own][0])
        return torch.stack([found.get(row, level) for row in rows.tolist()])

    def marks(self, subject: Subject, inputs: int) -> Marks:
        known = self._logits.get(subject, self._logits[self.own][:0])
        more = self.rows[len(known) : inputs]
        if len(more):
            known = self._logits[subject] = torch.cat([known, self._answers(subject, more)])
        return self._check.judge(self._y[self.rows[:inputs]]).marks(known[:inputs])

    def lead(self, subject: Subject, over: Subject) -> float:
        """On the inputs that both were tried on."""
        inputs = min(len(self._logits[subject]), len(self._logits[over]))
        return self.marks(subject, inputs).lead(self.marks(over, inputs))

    def finalists(self, rivals: list[Subject]) -> list[Subject]:
        """The best few of a first heat, less those that lose hope on the way to the whole sample."""
        total = len(self.rows)
        inputs = first_heat(self.own, len(rivals), total)
        best = sorted(rivals, key=lambda one: self.marks(one, inputs).losses.mean())[:_FINALISTS]
        hopeful = [one for one in rivals if one in best]
        while inputs < total:
            hopeful = [one for one in hopeful if may_catch_up(self.lead(one, self.own), inputs, total)]
            if inputs > HEAT and len(hopeful) > 1 and self.lead(hopeful[1], hopeful[0]) < _LEANING:
                hopeful = hopeful[:1]  # of two that are level, the commoner size would be chosen
            inputs = min(total, GROWTH * inputs)
            for one in hopeful:
                self.marks(one, inputs)
        return hopeful


def better_size(subject: Subject, others: list[Encoder], source: Source) -> Size | None:
    """One at which the model is clearly better, if any. What the sample leaves open goes to `notices.skip`."""
    trials = _SizeTrials(subject, source)
    rivals = [Subject(encoder) for encoder in others]
    inputs = len(trials.rows)
    own = trials.marks(trials.own, inputs)
    found = {one: trials.marks(one, inputs) for one in trials.finalists(rivals)}
    better = [one for one, marks in found.items() if marks.lead(own) > _LIKELY and marks.error < own.error]
    best = min(better, key=lambda one: found[one].losses.mean(), default=trials.own)
    chosen = next((one for one in better if trials.lead(best, one) < _LEANING), trials.own)
    level = [_words(one) for one in rivals if one is not chosen and trials.lead(best, one) < _LEANING]
    doubt = f", which cannot tell it from {first_few(level, 2)}" if level else ""
    guess = f"{_words(chosen)} is a guess from {inputs} labelled inputs"
    notices.skip("size", f"the model takes any, so {guess}{doubt} (compare the training code)")
    return None if chosen is trials.own or not chosen.card.image else chosen.card.image.size
