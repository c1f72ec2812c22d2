"""`auto` at one pass for each input: the model's doubt, a linear probe and neighbours, stacked."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import Label
from sorespot.core.model.head import Head
from sorespot.core.neural.neighbours import near_duplicates
from sorespot.core.store import Records
from sorespot.features.select.encoders import embedded, second_embeddings
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome
from sorespot.features.select.signals import NAMES, Signals
from sorespot.features.select.stacking import stacked

_DUPLICATE_COSINE = 0.98


def _columns(request: RankingRequest, source: Source, rows: np.ndarray | None, role: str) -> Records:
    """The model's logits and embedding, and the encoder's embedding, for the rows that both can answer."""
    records = request.runner.measure(source, embedded, role, rows, column="embedding")
    if request.encoder:
        second = second_embeddings(request, source, records["row"], role)
        kept = np.isin(records["row"], second["row"])
        records = {name: values[kept] for name, values in records.items()} | {"encoder": second["embedding"]}
    return records


def ranked(signals: Signals, logits: Tensor, rows: np.ndarray, labels: Tensor) -> Ranking:
    """`logits` and `rows` are the pool's, and `labels` the reference's."""
    said = {name: values.numpy() for name, values in outcome(signals.head, logits).items()}

    def given(answers: Mapping[int, Label]) -> Ranking:
        y = torch.tensor([answers.get(row, -1) for row in rows.tolist()])
        found = stacked(signals, torch.cat([y, labels]))
        risk, suspected = signals.head.risk(found.probabilities.double(), torch.from_numpy(said["predicted"]))
        group = near_duplicates(signals.points[: len(rows)].numpy(), risk.numpy(), _DUPLICATE_COSINE)
        weights = {name: round(weight, 3) for name, weight in zip(NAMES, found.weights)}
        return Ranking(
            rows, said["predicted"], said["confidence"], risk.numpy(), suspected.numpy(), group, None, weights
        )

    return replace(given({}), revise=given)


def one_pass_outputs(request: RankingRequest) -> tuple[np.ndarray, Tensor, list[Tensor], np.ndarray]:
    """The pool's rows; logits and embeddings of the pool and then of the reference; and the reference's labels."""
    subject, reference = request.runner.subject, request.reference
    if not subject.has_embedding and not request.encoder:
        notices.skip("embedding", "the model's cannot be read, so its outputs stand in. An --encoder would do better")
    parts, labels = [_columns(request, request.pool, None, "pool")], subject.classes.blank(0)
    if reference:
        parts.append(_columns(request, reference.source, reference.rows, "reference"))
        labels = reference.y[parts[1]["row"]]
    rows, names = parts[0]["row"], ["logits", "embedding", *["encoder"] * bool(request.encoder)]
    logits, *embeddings = (torch.from_numpy(np.concatenate([part.pop(name) for part in parts])) for name in names)
    return rows, logits, embeddings, labels


def one_pass(request: RankingRequest) -> Ranking:
    return ranked_outputs(request, request.runner.subject.head, *one_pass_outputs(request))


def ranked_outputs(
    request: RankingRequest, head: Head, rows: np.ndarray, logits: Tensor, embeddings: list[Tensor], labels: np.ndarray
) -> Ranking:
    signals = Signals.of(head, logits, embeddings, torch.from_numpy(labels))
    if request.encoder and signals.shares[1] < 0.25:
        notices.skip(
            "encoder", "it tells the reference's classes apart far worse than the model does, and counts little"
        )
    return ranked(signals, logits[: len(rows)], rows, torch.from_numpy(labels))
