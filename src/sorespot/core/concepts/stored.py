"""concepts.json: how `repair` finds each concept of an explanation again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot.core.concepts.concept import Concept, Finder
from sorespot.core.concepts.patterns import Pattern
from sorespot.core.concepts.stage import Stage
from sorespot.core.data.hashing import content_hashes
from sorespot.core.medium import Medium

FILE = "concepts.json"


def _stored(concept: Concept) -> dict[str, Any]:
    """A cue is known by the inputs that carry it, which are places among the file's "marks"."""
    if concept.pattern:
        return {"class": concept.label, "level": concept.split.level, "pattern": concept.pattern.as_json()}
    lacks = concept.presence <= concept.split.level
    places = {"with": np.flatnonzero(concept.carries).tolist(), "without": np.flatnonzero(lacks).tolist()}
    return {"class": concept.label, **places}


def concepts_bytes(concepts: Mapping[int, Concept], centre: Tensor | None, hashes: Sequence[str]) -> bytes:
    """The concepts are by their numbers, and `hashes` are of the inputs that they were sought in."""
    content = {
        "centre": None if centre is None else centre.tolist(),
        "marks": hashes,
        "concepts": {number: _stored(concept) for number, concept in concepts.items()},
    }
    return json.dumps(content, allow_nan=False).encode()


@dataclass(frozen=True)
class StoredConcept:
    label: int
    finder: Finder | None
    known: Mapping[str, bool]
    """For a cue: whether an input carries it, by its content hash."""

    @classmethod
    def of(cls, content: Mapping[str, Any], number: int, stage: Stage | None) -> "StoredConcept":
        """A pattern needs the `stage`."""
        stored = content["concepts"][str(number)]
        if "pattern" in stored:
            assert stage
            pattern = Pattern.from_json(stored["pattern"])
            return cls(stored["class"], Finder(stage, torch.tensor(content["centre"]), pattern, stored["level"]), {})
        known = {content["marks"][place]: side == "with" for side in ("with", "without") for place in stored[side]}
        return cls(stored["class"], None, known)

    def states(self, medium: Medium, x: Tensor) -> Tensor:
        """For each input, 1 if it carries the concept, 0 if not, and -1 where that is not known."""
        if self.finder:
            return self.finder.carries(x).long()
        return torch.tensor([self.known.get(own, -1) for own in content_hashes(medium, x)], dtype=torch.long)
