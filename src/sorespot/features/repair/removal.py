"""`--remove`: a concept of an explanation, the twins that it is unlearnt from, and the twins that judge that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot.core.concepts import stored
from sorespot.core.concepts.movers import FEWEST_EACH, Material, Way, gentlest_way
from sorespot.core.concepts.stage import last_stage
from sorespot.core.concepts.stored import StoredConcept
from sorespot.core.concepts.twins import Mover, Twins
from sorespot.core.data.entries import several
from sorespot.core.data.examples import Examples
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.runs.options import listed
from sorespot.core.runs.report import Section, Tile
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair.ignoring import Pairs, ignoring
from sorespot.features.repair.parts import Sample, in_turn
from sorespot.features.repair.retraining import Remedy
from sorespot.features.repair.verdict import Outcome, Paired

_PRIOR_INPUTS = 4  # a group's weight is shared among its inputs and so many more, so that a stray one gets little
_MOST_SWAYED = 0.15  # the share of the twins on which the concept may still decide the answer
_FEWEST_GAINED = 2  # real inputs that go against the concept: how many more must be mended than broken
_FEWEST_LOST = 2
_PICTURED = 3  # carriers, and as many others
_NO_UNUSUAL = "no held-out input goes against it"
_GIVE_UNUSUAL = "Look at the twins. To prove it, add inputs of its class without it to DATA, or of others with it."
_NOT_MOVED = "Its twins hardly move the answers: the model does not use it, or they miss it. Try a concept with crops."
_MOST_MATERIAL = 512  # inputs that a mover is made from
_AT_ONCE = 64


def numbers_in(remove: Any, runs: Sequence[Run]) -> tuple[Run, list[int]] | None:
    """The explanation, and those of its concepts that `--remove` names. None where there is nothing to remove."""
    explanations = [run for run in runs if run.command == "explain"]
    words = [str(word) for given in several(remove) for word in listed(getattr(given, "number", given))]
    if not words and explanations:
        raise InputError(f"{explanations[0].folder}: say which of its concepts to remove, as in --remove 1.")
    if not words:
        return None
    if len(explanations) != 1:
        raise InputError("--remove takes the numbers of one run of explain. Give that run, and no other, with --from.")
    run = explanations[0]
    known = [str(concept["concept"]) for concept in run.summary["concepts"]]
    if unknown := [word for word in words if word not in known]:
        has = f"1 to {len(known)}" if known else "none"
        raise InputError(f"--remove {unknown[0]}: give the number of a concept. {run.folder} has {has}.")
    return run, list(dict.fromkeys(map(int, words)))


@dataclass(frozen=True)
class Marked:
    """Inputs of which it is known whether they carry a concept."""

    places: Tensor
    """Among those that were given."""
    examples: Examples
    carries: Tensor

    @property
    def has_both(self) -> bool:
        return min(int(self.carries.sum()), int((~self.carries).sum())) >= FEWEST_EACH

    def twins(self, mover: Mover, rows: Tensor, generator: torch.Generator) -> Twins:
        return mover.twins(self.examples.x[rows], self.carries[rows], generator)


@dataclass(frozen=True)
class Evened:
    """Real inputs, and then the twin of each that differs from it in the concept."""

    sample: Sample
    carries: Tensor
    """For the real ones."""


@dataclass(frozen=True)
class Removal:
    subject: Subject
    number: int
    concept: StoredConcept
    clean: Examples
    seed: int

    @classmethod
    def of(cls, run: Run, number: int, subject: Subject, clean: Examples, seed: int) -> "Removal":
        if not run.is_of(subject):
            raise InputError(f"{run.folder}: explains another model. Run explain on this one.")
        stage = last_stage(subject) if run.summary["layer"] else None
        if isinstance(stage, str) or (stage and stage.name != run.summary["layer"]):
            raise InputError(f"{run.folder}: read the model at another layer. Run explain again.")
        return cls(subject, number, StoredConcept.of(run.json(stored.FILE), number, stage), clean, seed)

    @property
    def fault(self) -> str:
        return f'the use of concept {self.number} for "{self.subject.classes.name(self.concept.label)}"'

    def _marked(self, examples: Examples) -> Marked:
        states = self.concept.states(self.subject.medium, examples.x)
        places = (states >= 0).nonzero()[:, 0]
        known = examples if len(places) == len(examples) else examples[places]
        return Marked(places, known, states[places] == 1)

    def _material(self, marked: Marked) -> Material:
        order = torch.from_numpy(in_turn(marked.examples.y, self.seed))[:_MOST_MATERIAL]
        return Material(self.concept.finder, marked.examples[order], marked.carries[order], self.subject)

    @cached_property
    def _taught(self) -> Marked:
        marked = self._marked(self.clean)
        if not marked.has_both:
            raise InputError(
                f"--remove {self.number}: {int(marked.carries.sum())} of the inputs to train on are known to carry it, "
                f"and {int((~marked.carries).sum())} to lack it. It takes {FEWEST_EACH} of each. Give the DATA and "
                "--train that explain was given. A column or a phrase is known only for DATA, so leave out --train."
            )
        return marked

    @cached_property
    def _way(self) -> Way:
        return gentlest_way(self._material(self._taught))

    @cached_property
    def _mover(self) -> Mover:
        return self._way(self._material(self._taught))

    def remedy(self) -> Remedy:
        taught = self._taught
        generator = torch.Generator().manual_seed(self.seed)
        order = torch.from_numpy(in_turn(taught.examples.y, self.seed))
        make = partial(taught.twins, self._mover, generator=generator)
        becomes = torch.full((len(self.subject.classes.names),), self.concept.label, device=self.subject.device)
        pairs = Pairs.of(make, taught.examples, order, becomes)
        return ignoring(pairs, taught.examples, _evening(taught))

    def evened(self, sample: Sample) -> Evened:
        """The marks come from these inputs themselves, where they have enough: the copy has seen the others."""
        marked = self._marked(sample)
        if not len(marked.places):
            raise InputError(f"--remove {self.number}: explain saw none of the inputs to judge by. Give its DATA.")
        mover = self._way(self._material(marked)) if marked.has_both else self._mover
        generator = torch.Generator().manual_seed(self.seed + 1)
        parts = torch.arange(len(marked.places)).split(_AT_ONCE)
        twins = [marked.twins(mover, rows, generator).opposite(marked.carries[rows]) for rows in parts]
        clusters = Clusters(np.tile(sample.clusters.numbers[marked.places.numpy()], 2))
        both = Sample(torch.cat([marked.examples.x, *twins]), marked.examples.y.repeat(2), clusters)
        return Evened(both, marked.carries)

    def measures(self, evened: Evened, mended: Subject) -> dict[str, Paired]:
        sample = evened.sample
        real = slice(len(evened.carries))
        answers = [model.predict(sample.x).cpu() for model in (self.subject, mended)]
        y = sample.y.cpu()
        is_unusual = (evened.carries != (y[real] == self.concept.label)).numpy()

        def is_swayed(answers: Tensor) -> Tensor:
            says, twin_says = (answers == self.concept.label).chunk(2)
            return (says != twin_says) & (says == evened.carries)

        right = Paired(answers[0] == y, answers[1] == y, sample.clusters)
        found = {
            "evened_accuracy": right,
            "swayed": Paired(is_swayed(answers[0]), is_swayed(answers[1]), sample.clusters[real]),
            "unusual_accuracy": right[np.flatnonzero(is_unusual)],
        }
        return {name: paired for name, paired in found.items() if paired.size}

    def outcome(self, measures: dict[str, Paired]) -> Outcome:
        """Made twins may miss the concept, or move more than it. So only real inputs can confirm a gain."""
        evened = measures["evened_accuracy"]
        swayed = measures["swayed"]
        unusual = measures.get("unusual_accuracy")
        net_gain = unusual.rose - unusual.fell if unusual else 0
        on_real = unusual.words("accuracy on real inputs that go against it") if unusual else _NO_UNUSUAL
        on_twins = swayed.words("the share of answers that it decides")
        if evened.direction < 0 or net_gain <= -_FEWEST_LOST:
            evidence = on_real if net_gain < 0 else evened.words("accuracy with and without it")
            return Outcome(self.fault, "failed", evidence, "It may be a real feature, or be mixed with one.")
        if evened.rose <= evened.fell or swayed.direction >= 0:
            is_used = swayed.rates[0] > _MOST_SWAYED
            advice = "Give more DATA, or a higher --effort." if is_used else _NOT_MOVED
            return Outcome(self.fault, "failed" if net_gain <= 0 else "unchanged", on_twins, advice)
        if swayed.stays_above(_MOST_SWAYED):
            return Outcome(self.fault, "weakened", on_twins, "Give more DATA, or a higher --effort.")
        if not unusual or net_gain < max(_FEWEST_GAINED, unusual.fell):
            return Outcome(self.fault, "unconfirmed", f"only made twins show one, and {on_real}", _GIVE_UNUSUAL)
        return Outcome(self.fault, "better", f"{on_twins}, and {on_real}")

    def pictures(self) -> Section:
        """For a person to see whether the twins differ in the concept, and in nothing else that matters."""
        taught = self._taught
        rows = torch.cat([(taught.carries == side).nonzero()[:_PICTURED, 0] for side in (True, False)])
        twins = taught.twins(self._mover, rows, torch.Generator().manual_seed(self.seed))
        preview = self.subject.medium.preview
        tiles = [
            Tile([("with it", preview(with_it)), ("without", preview(without))], self.subject.classes.name(label))
            for with_it, without, label in zip(twins.with_it, twins.without, taught.examples.y[rows].tolist())
        ]
        text = "The copy was trained to give both twins their class. Each pair should differ in the concept."
        return Section(f"Twins for concept {self.number}", text, tiles=partial(tuple, tiles))


def _evening(marked: Marked) -> Tensor:
    """Weights for the inputs, by which those of a class with and without the concept count alike."""
    y = marked.examples.y.cpu()
    groups = 2 * y + marked.carries
    weights = 1 / (torch.bincount(groups)[groups] + _PRIOR_INPUTS)
    return weights * (torch.bincount(y) / torch.bincount(y, weights).clamp_min(1e-12))[y].float()
