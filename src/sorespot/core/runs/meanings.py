"""Everyday words for each class, so that a search for "apple" finds Royal Gala."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.encoders import Reader

_MOST_WORDS = 4  # for one class
_LEAST_LEAD = 0.5  # of the best word's lead over the typical one
_MOST_CLASSES = 300  # whose examples go through the encoder. Any others are known by their names

Example = tuple[Source, int]


def _everyday_words() -> list[str]:
    return re.split(r"[,\n]\s*", files(__package__).joinpath("everyday_words.txt").read_text("utf-8").strip())


def _looks(reader: Reader, examples: Sequence[Sequence[Example]], width: int) -> Tensor:
    """(classes, width): the direction of each class's examples, or zero."""
    looks = torch.zeros(len(examples), width)
    for source in dict.fromkeys(source for own in examples for source, _ in own):
        label_of = {
            row: label for label, own in enumerate(examples[:_MOST_CLASSES]) for its, row in own if its is source
        }
        embedded = reader.embedded(source, np.array(list(label_of), int), "words for the classes")
        if len(embedded.rows):
            looks.index_add_(0, torch.tensor([label_of[row] for row in embedded.rows.tolist()]), embedded.values)
    return F.normalize(looks, dim=1)


def _standard(scores: Tensor) -> Tensor:
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True).clamp_min(1e-9)


def meanings(
    reader: Reader, names: Sequence[str], examples: Sequence[Sequence[Example]], are_named: bool
) -> Mapping[str, list[str]]:
    """A word must fit what the class looks like, or its name; best of all both."""
    words = _everyday_words()
    read = reader.read_classes(words)
    read = F.normalize(read - read.mean(0), dim=1)
    fit = _standard(_looks(reader, examples, read.shape[1]) @ read.T)
    if are_named:
        fit += _standard(reader.read_classes(names) @ read.T)
    best, places = fit.topk(_MOST_WORDS, 1)
    is_apt = (best > 0) & (best >= _LEAST_LEAD * best[:, :1])
    return {name: [words[at] for at in own[apt].tolist()] for name, own, apt in zip(names, places, is_apt)}
