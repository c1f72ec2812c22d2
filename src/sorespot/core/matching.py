"""The pass that makes a model's `Matches`, and that finds the clusters among its inputs on the way."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import is_answered, label_groups
from sorespot.core.data.source import says_independent
from sorespot.core.errors import count
from sorespot.core.matches import Matches
from sorespot.core.model.pooled_neurons import profiled_neurons
from sorespot.core.neural.repeats import Looks
from sorespot.core.passes import Outputs, Runner
from sorespot.core.passes.runner import Measure
from sorespot.core.passes.table import SMALL_SOURCE
from sorespot.core.stats.clusters import FEWEST_CLUSTERS, Clusters
from sorespot.core.store import Records

_SAMPLED_ROWS = 2000
_COSTLY_EFFECT = 10  # the design effect from which a user is told how to overrule the clusters that were found
IF_SEPARATE = "If the inputs are separate things that only look alike, say --cluster none."


def answers(seen: Outputs) -> dict[str, Tensor]:
    """The records that `Matches` are made of."""
    head = seen.subject.head
    confidence = head.confidence(seen.logits)
    if not seen.subject.encoder.can("confidences"):
        confidence = torch.full_like(confidence, torch.nan)
    return {"answer": head.decide(seen.logits), "confidence": confidence}


def _nothing(seen: Outputs) -> dict[str, Tensor]:
    return {}


def _with_look(measure: Measure, looks: Looks | None, seen: Outputs) -> Mapping[str, Tensor]:
    profiles = seen.values.nan_to_num(0, 0, 0).cpu()
    return {**measure(seen), "look": looks(profiles) if looks else profiles}


def _looked_at(runner: Runner, source: Source, measure: Measure, task: str, rows: np.ndarray) -> tuple[Records, Looks]:
    """Few rows keep their whole profiles until the pass is over. For many, a sample is looked at first."""

    def records_of(measure: Measure, looks: Looks | None, rows: np.ndarray) -> Records:
        return runner.measure(source, partial(_with_look, measure, looks), task, rows, column="profile")

    def looks_of(profiles: np.ndarray) -> Looks:
        sample = np.random.default_rng(0).permutation(len(profiles))[:_SAMPLED_ROWS]
        neurons = len(profiled_neurons(runner.subject))
        return Looks(torch.from_numpy(profiles[sample]), neurons, len(runner.subject.medium.properties))

    if len(rows) > SMALL_SOURCE:
        looks = looks_of(records_of(_nothing, None, runner.sample(source, _SAMPLED_ROWS, "looks", rows))["look"])
        return records_of(measure, looks, rows), looks
    looks = looks_of((records := records_of(measure, None, rows))["look"])
    return records | {"look": looks(torch.from_numpy(records["look"])).numpy()}, looks


def _label_numbers(y: np.ndarray) -> np.ndarray:
    """A number for each row, which those with the same label share. It is -1 where the label is not wholly known."""
    numbers = np.unique(label_groups(y), return_inverse=True)[1]
    return np.where(is_answered(y), numbers, -1)


def measured_with_clusters(
    runner: Runner,
    source: Source,
    measure: Measure,
    task: str,
    rows: np.ndarray,
    given: Clusters | None,
    y: np.ndarray | None = None,
) -> tuple[Records, Clusters]:
    """Records of those rows that can be answered, with each one's "look"; and the clusters of all `rows`.

    `y` is for the whole source. Rows with different labels are never found to be one cluster.
    """
    if given is not None and not given.are_disjoint:  # rows that share inputs have no look of their own
        return runner.measure(source, measure, task, rows), given
    records, looks = _looked_at(runner, source, measure, task, rows)
    seen = torch.from_numpy(records["look"])
    records = records | {"look": records["look"][:, : looks.axes]}
    if given is not None:
        return records, given
    if lack := runner.subject.encoder.lacks.get("neurons"):
        notices.skip("repeated shots", f"only near copies were sought, as {lack}. Name any others with --cluster")
    labels = None if y is None else _label_numbers(y[records["row"]])
    numbers = len(rows) + np.arange(len(rows))
    numbers[np.searchsorted(rows, records["row"])] = looks.repeats(seen, labels)
    return records, Clusters(numbers)


def clusters_among(runner: Runner, source: Source, rows: np.ndarray, column: str | None, y: np.ndarray) -> Clusters:
    if (given := source.given_clusters(rows, column, y)) is not None:
        return given
    return measured_with_clusters(runner, source, _nothing, "clusters", rows, None, y)[1]


def matches_of(runner: Runner, source: Source, y: np.ndarray, rows: np.ndarray, task: str) -> Matches:
    """For a verdict that only counts, and so needs no clusters."""
    records = runner.measure(source, answers, task, rows)
    truth = y[rows]
    return runner.subject.task.matches.of(rows, truth, records, Clusters.independent(len(rows)))


def cluster_notes(clusters: Clusters, column: str | None) -> list[str]:
    """How many there are, for the report. Where they are too few, that goes beside the verdict."""
    noun = "cluster" if column else clusters.noun
    were_found = not column and clusters.are_disjoint
    if clusters.are_too_few:
        notices.skip(
            "other data",
            f"this has only {count(clusters.count, noun)}, and it takes {FEWEST_CLUSTERS} to tell how results vary "
            f"between them. The data cannot tell what others would show. Give more {noun}s"
            + (f". {IF_SEPARATE}" if were_found else ""),
        )
    if says_independent(column):
        return [f"The inputs count as independent, as --cluster {column} says."]
    if column:
        return [f"By {column}, the data is in {count(clusters.count, noun)}. The intervals allow for that."]
    if clusters.distinct_rows == len(clusters):
        return []
    found = (
        f"The {len(clusters):,} inputs are in {count(clusters.count, noun)} of copies or repeated shots. "
        "The intervals allow for that."
    )
    is_costly = were_found and not clusters.are_too_few and clusters.largest_effect > _COSTLY_EFFECT
    return [f"{found} {IF_SEPARATE}" if is_costly else found]
