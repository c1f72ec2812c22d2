"""The size for a model that takes any, which only its answers can show."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError, first_few
from sorespot.core.medium import medium_of
from sorespot.core.model import Subject
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.loading import Opened
from sorespot.core.passes import Runner
from sorespot.core.preflight import card_check
from sorespot.core.preflight.contest import HEAT
from sorespot.core.preflight.judges import Marks

Size = tuple[int, int]
_USUAL_SIDES = (224, 256, 299, 384, 128, 96, 64, 32)
_LARGEST_OWN = 512
"""Hardly any model is trained on photos as large as a camera makes them."""
_FINALISTS = 2  # sizes that are tried on the whole sample
_MOST_INPUTS = 216
_LIKELY = 2.0  # the lead, in standard errors, that changes the size
_LEANING = 1.0  # within this, two sizes are level


def likeliest(own: Size) -> Size:
    """Before any trial. Small pictures and those of a usual size were made for a model, and photos were not."""
    return own if max(own) <= 128 or (own[0] == own[1] and own[0] in _USUAL_SIDES) else (224, 224)


def at_size(opened: Opened, encoder: Encoder, size: Size) -> Encoder:
    keys = encoder.card.model_dump(exclude_unset=True)
    return opened.given(keys).given({"image": {"size": size}}).encoder()


def other_sizes(opened: Opened, encoder: Encoder, own: Size | None) -> Iterator[Encoder]:
    """The model at the other sizes that it takes. One that refuses a larger size takes only its own."""
    if not encoder.card.image or {"size", "resize"} & opened.known.get("image", {}).keys():
        return
    sizes = dict.fromkeys([*([own] if own and max(own) <= _LARGEST_OWN else []), *zip(_USUAL_SIDES, _USUAL_SIDES)])
    current = encoder.card.image.size
    largest = max(224, 2 * max(own or encoder.card.image.size))
    for size in (size for size in sizes if size != current and max(size) <= largest):
        with suppress(InputError):
            if (other := at_size(opened, encoder, size)).probed.shape[1] == encoder.probed.shape[1]:
                yield other
                continue
        if min(size) >= max(current):
            return


def _words(subject: Subject) -> str:
    return "{}×{}".format(*medium_of(subject.card).shape[1:])


def better_size(subject: Subject, others: list[Encoder], source: Source) -> Size | None:
    """One at which the model is clearly better, if any. What the sample leaves open goes to `notices.skip`."""
    check = card_check(Runner(subject), source)
    rows = check.fair_sample(y := check.labels())
    subject = check.subject
    rows = rows[np.isin(rows, source.read(np.sort(rows[:_MOST_INPUTS])).rows)]
    rivals = [Subject(encoder) for encoder in others]
    logits: dict[Subject, list[torch.Tensor]] = {one: [] for one in (subject, *rivals)}

    def marks(one: Subject, size: int) -> Marks:
        if len(more := rows[sum(map(len, logits[one])) : size]):
            x = source.for_medium(one.medium).read(np.sort(more)).x[more.argsort().argsort().tolist()]
            logits[one].append(one.logits(x).cpu().nan_to_num(0, 0, 0))
        return check.judge(y[rows[:size]]).marks(torch.cat(logits[one]))

    finalists = sorted(rivals, key=lambda one: marks(one, HEAT).losses.mean())[:_FINALISTS]
    own = marks(subject, len(rows))
    found = {one: marks(one, len(rows)) for one in finalists}
    better = [one for one in rivals if one in found and found[one].lead(own) > _LIKELY and found[one].error < own.error]
    best = min((found[one] for one in better), key=lambda one: one.losses.mean(), default=own)
    chosen = next((one for one in better if best.lead(found[one]) < _LEANING), subject)
    level = [_words(one) for one in finalists if one is not chosen and best.lead(found[one]) < _LIKELY]
    notices.skip(
        "size",
        f"the model takes any, so {_words(chosen)} is a guess from {len(rows)} labelled inputs"
        + f", which cannot tell it from {first_few(level, 2)}" * bool(level)
        + " (compare the training code)",
    )
    return None if chosen is subject or not chosen.card.image else chosen.card.image.size
