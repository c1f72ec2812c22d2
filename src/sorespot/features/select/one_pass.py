"""`auto` at about one pass for each input: the model's doubt, linear probes and neighbours, stacked."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import Label
from sorespot.core.data.labelled import Labelled
from sorespot.core.model.head import Head
from sorespot.core.neural.neighbours import near_duplicates
from sorespot.core.neural.probes import Ridge
from sorespot.core.store import Records
from sorespot.features.select.encoders import embedded, second_embeddings
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome
from sorespot.features.select.shards import in_parts, part_count
from sorespot.features.select.signals import Signals, has_telling_outputs, log_probabilities, whitened
from sorespot.features.select.stacking import Stacked, stacked
from sorespot.features.select.views import Look, second_look

_DUPLICATE_COSINE = 0.98
_GUESS_RIDGE = 0.3


def _columns(request: RankingRequest, source: Source, rows: np.ndarray | None, role: str) -> Records:
    """The model's logits and embedding, and the encoder's embedding, for the rows that both can answer."""
    records = request.runner.measure(source, embedded, role, rows, column="embedding")
    if request.encoders:
        second = second_embeddings(request, source, records["row"], role)
        kept = np.isin(records["row"], second["row"])
        records = {name: values[kept] for name, values in records.items()} | {"encoder": second["embedding"]}
    return records


def ranked(signals: Signals, logits: Tensor, rows: np.ndarray, labels: Tensor, look: Look | None = None) -> Ranking:
    """`logits` and `rows` are the pool's, and `labels` the reference's. Among new scenes, the riskiest get a `look`."""
    head, said = signals.head, {name: values.cpu().numpy() for name, values in outcome(signals.head, logits).items()}
    predicted, view = torch.from_numpy(said["predicted"]).to(logits.device), None

    def risks(logits: Tensor) -> tuple[Tensor, Tensor]:
        return head.risk(head.probabilities(logits).double(), predicted)

    def ranking(found: Stacked) -> Ranking:
        combined, weights = found.logits, found.weights
        if view:
            weight = view.weight * signals.new_scenes
            places = view.places.to(combined.device)
            moved = log_probabilities(head, view.logits.to(combined.device)) - signals.log_p[places]
            combined, weights = combined.index_add(0, places, moved, alpha=weight), weights | {view.name: weight}
        risk, suspected = (values.cpu().numpy() for values in risks(combined))
        group = np.arange(len(rows))
        if signals.sees_inputs:
            group = near_duplicates(signals.points[: len(rows)], risk, _DUPLICATE_COSINE)
        weights = {name: round(weight, 3) for name, weight in weights.items()}
        return Ranking(rows, said["predicted"], said["confidence"], risk, suspected, group, None, weights)

    def given(answers: Mapping[int, Label]) -> Stacked:
        return stacked(signals, torch.cat([labels.new_tensor([answers.get(row, -1) for row in rows.tolist()]), labels]))

    prior = given({})
    if look and signals.new_scenes:
        view = look(risks(prior.logits)[0].cpu().numpy(), said["predicted"])
    return replace(ranking(prior), revise=lambda answers: ranking(given(answers)))


def _with_guessed_logits(request: RankingRequest, pool: Records, reference: Labelled) -> Records:
    """For a reference that the model never answered: what it says of similar inputs in the pool stands in."""
    notices.skip("the model on the reference", "its predictions are not all given, so the ranker's forecast is rougher")
    seen = request.runner.viewing.measure(reference.source, embedded, "reference", reference.rows, column="embedding")
    points, size = whitened(torch.from_numpy(np.concatenate([pool["embedding"], seen["embedding"]]))), len(pool["row"])
    known = log_probabilities(request.runner.subject.head, torch.from_numpy(pool["logits"]))
    guessed = points[size:] @ Ridge(points[:size], _GUESS_RIDGE).weights(known - known.mean(0)) + known.mean(0)
    return seen | {"logits": guessed.numpy()}


def one_pass_outputs(
    request: RankingRequest, rows: np.ndarray | None = None
) -> tuple[np.ndarray, Tensor, list[Tensor], np.ndarray]:
    """The pool's rows; logits and embeddings of the pool and then of the reference; and the reference's labels."""
    subject, reference = request.runner.subject, request.reference
    if not request.sees_inputs:
        notices.skip("embedding", "the model's cannot be read, so its outputs stand in. An --encoder would do better")
    parts, labels = [_columns(request, request.pool, rows, "pool")], subject.classes.blank(0)
    if reference and request.reference_is_answered:
        parts.append(_columns(request, reference.source, reference.rows, "reference"))
    elif reference and subject.has_embedding:
        parts.append(_with_guessed_logits(request, parts[0], reference))
    elif reference:
        notices.skip("--reference", "it needs predictions for all of its inputs too, or an --encoder")
    if reference and len(parts) > 1:
        labels = reference.y[parts[1]["row"]]
    uses_own = subject.has_embedding or has_telling_outputs(subject.head) or not request.encoders
    rows, names = parts[0]["row"], ["logits", *["embedding"] * uses_own, *["encoder"] * bool(request.encoders)]
    logits, *embeddings = (torch.from_numpy(np.concatenate([part.pop(name) for part in parts])) for name in names)
    return rows, logits, embeddings, labels


def one_pass(request: RankingRequest) -> Ranking:
    head, size = request.runner.subject.head, len(request.pool)
    parts = part_count(size, head.failure_modes)

    def rank(rows: np.ndarray | None) -> Ranking:
        return ranked_outputs(replace(request, needed=request.needed // parts), head, *one_pass_outputs(request, rows))

    return in_parts(rank, size, parts, {}) if parts > 1 else rank(None)


def ranked_outputs(
    request: RankingRequest, head: Head, rows: np.ndarray, logits: Tensor, embeddings: list[Tensor], labels: np.ndarray
) -> Ranking:
    logits, y, *embeddings = (
        t.to(request.runner.subject.device) for t in (logits, torch.from_numpy(labels), *embeddings)
    )
    signals = Signals.of(head, logits, embeddings, y, request.sees_inputs)
    signals = replace(signals, reference_is_answered=request.reference_is_answered)
    if request.encoders and signals.shares[-1] < 0.25:
        notices.skip(
            "encoder", "it tells the reference's classes apart far worse than the model does, and counts little"
        )
    look = partial(second_look, request, rows) if head is request.runner.subject.head else None
    return ranked(signals, logits[: len(rows)], rows, y, look)
