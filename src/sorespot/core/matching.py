"""The pass that makes a model's `Matches`, and that finds the clusters among its inputs on the way."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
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


def answers(seen: Outputs) -> dict[str, Tensor]:
    """The records that `Matches` are made of."""
    head = seen.subject.head
    return {"answer": head.decide(seen.logits), "confidence": head.confidence(seen.logits)}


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
        return Looks(torch.from_numpy(profiles[sample]), len(profiled_neurons(runner.subject)))

    if len(rows) > SMALL_SOURCE:
        looks = looks_of(records_of(_nothing, None, runner.sample(source, _SAMPLED_ROWS, "looks", rows))["look"])
        return records_of(measure, looks, rows), looks
    looks = looks_of((records := records_of(measure, None, rows))["look"])
    return records | {"look": looks(torch.from_numpy(records["look"])).numpy()}, looks


def measured_with_clusters(
    runner: Runner, source: Source, measure: Measure, task: str, rows: np.ndarray, given: Clusters | None
) -> tuple[Records, Clusters]:
    """Records of those rows that can be answered, with each one's "look"; and the clusters of all `rows`."""
    if given is not None and not given.are_disjoint:  # rows that share inputs have no look of their own
        return runner.measure(source, measure, task, rows), given
    records, looks = _looked_at(runner, source, measure, task, rows)
    if given is not None:
        return records, given
    if lack := runner.subject.encoder.lacks.get("neurons"):
        notices.skip("repeated shots", f"only near copies were sought, as {lack}. Name any others with --cluster")
    numbers = len(rows) + np.arange(len(rows))
    numbers[np.searchsorted(rows, records["row"])] = looks.repeats(torch.from_numpy(records["look"]))
    return records, Clusters(numbers)


def clusters_among(runner: Runner, source: Source, rows: np.ndarray, column: str | None, y: np.ndarray) -> Clusters:
    given = source.given_clusters(rows, column, y)
    return measured_with_clusters(runner, source, _nothing, "clusters", rows, None)[1] if given is None else given


def matches_of(runner: Runner, source: Source, y: np.ndarray, rows: np.ndarray, task: str) -> Matches:
    """For a verdict that only counts, and so needs no clusters."""
    records, truth = runner.measure(source, answers, task, rows), y[rows]
    return runner.subject.task.matches.of(rows, truth, records, Clusters.independent(len(rows)))


def cluster_notes(clusters: Clusters, column: str | None) -> list[str]:
    """How many there are, for the report. Where they are too few, that goes beside the verdict."""
    noun = "cluster" if column else clusters.noun
    if clusters.are_too_few:
        notices.skip(
            "other data",
            f"this has only {count(clusters.count, noun)}, and it takes {FEWEST_CLUSTERS} to tell how results vary "
            "between them. The data cannot tell what others would show",
        )
    if column:
        return [f"By {column}, the data is in {count(clusters.count, noun)}. The intervals allow for that."]
    if clusters.distinct_rows == len(clusters):
        return []
    return [
        f"The {len(clusters):,} inputs are in {count(clusters.count, noun)} of copies or repeated shots. "
        "The intervals allow for that."
    ]
