"""`estimate`: the model's accuracy on a pool."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.data.answers import read_answers, with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import several
from sorespot.core.data.label_arrays import OTHER, UNSURE, equal
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.matches import Matches
from sorespot.core.matching import answers as answers_of
from sorespot.core.matching import cluster_notes
from sorespot.core.passes import Runner
from sorespot.core.runs.folder import read_run
from sorespot.core.runs.options import (
    Common,
    Data,
    Encoders,
    Labels,
    Model,
    Runs,
    TrialList,
    cluster_column,
    encoder_option,
    path_of,
    paths_among,
)
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.saved_answers import answer_files
from sorespot.core.runs.session import session_for
from sorespot.core.stats.audit import Sample, beyond_the_pool, error_interval
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate
from sorespot.features.select.audit_design import Design, read_design
from sorespot.features.select.clusters import pool_clusters
from sorespot.features.select.estimate_report import Audited, estimate_report, others_note
from sorespot.features.select.ranker import auto
from sorespot.features.select.ranking import Ranking, RankingRequest

_MOST_REFERENCE_ROWS = 5000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimate(Result):
    accuracy: float | None
    """With `low` and `high`, its 95% interval. All are None without an answered audit."""
    low: float | None
    high: float | None
    guess: float
    """The ranker's own figure, which carries no guarantee."""
    reference_accuracy: float | None
    """What the guess may have fallen from."""


def _check_predictions(design: Design, ranking: Ranking, classes: Classes, folder: Path) -> None:
    """Other code can run the same weights, and no fingerprint sees that. Rounding may flip a close call or two."""
    drawn = np.isin(ranking.rows, design.drawn.row)
    now = dict(zip(ranking.rows[drawn].tolist(), classes.as_numbers(ranking.predicted[drawn])))
    changed = sum(now.get(row) != then for row, then in zip(design.drawn.row, design.drawn.predicted))
    if changed > 1 + 0.02 * len(design.drawn.row):
        cause = f"this one answers {changed} of its {len(design.drawn.row)} rows differently"
        if read_run(folder, "select").summary["format"] > 1:
            raise InputError(f"{folder}: its audit was drawn for another model: {cause}. Give that, or draw a new one.")
        # Format 1 cropped and batched some inputs otherwise, and its runs must still open.
        notices.skip("this model", f"the accuracy is that of the model as {folder} ran it, and {cause}")


def _audit_matches(ranking: Ranking, drawn: frozenset[int], y: np.ndarray, clusters: Clusters) -> Matches:
    """Of the audit's rows that have an answer."""
    at = np.flatnonzero(np.isin(ranking.rows, list(drawn)) & ~equal(y[ranking.rows], UNSURE))
    rows = ranking.rows[at]
    return Matches(rows, y[rows], ranking.predicted[at], ranking.confidence[at], clusters[rows])


def _samples(designs: Mapping[Path, Design | None], ranking: Ranking, y: np.ndarray, classes: Classes) -> list[Sample]:
    samples = []
    for folder, design in designs.items():
        if design and (sample := design.sample(y, classes)):
            _check_predictions(design, ranking, classes, folder)
            samples.append(sample)
        else:
            notices.warn(f"{folder}: {'none of its audit is answered in --labels' if design else 'has no audit'}.")
    return samples


def _audited(samples: list[Sample], ranking: Ranking, y: np.ndarray, size: int, clusters: Clusters) -> Audited:
    """The inputs that the model gave no answer to are outside the ranking, and are all errors."""
    drawn = frozenset().union(*(sample.rows for sample in samples))
    answered = len(ranking.rows)
    matches = _audit_matches(ranking, drawn, y, clusters)
    accuracy, high, low = ((1 - error) * answered / size for error in error_interval(samples, answered))
    effect = 1 + (clusters.largest_effect - 1) * matches.clusters.correlation(matches.right)
    return Audited(*beyond_the_pool(Rate(accuracy, low, high), size, effect), len(matches), len(drawn) - len(matches))


def _guessed_accuracy(ranking: Ranking, y: np.ndarray, size: int) -> float:
    """Answered inputs count as what they are, and the rest at their risk."""
    given = y[ranking.rows]
    return float((1 - np.where(equal(given, UNSURE), ranking.score, ~equal(given, ranking.predicted))).sum() / size)


def _accuracy_on(runner: Runner, reference: Labelled | None) -> float | None:
    """Of up to a few thousand of its rows. None where the model has not answered it."""
    if reference is None or not runner.subject.answers(reference.source)[reference.rows].all():
        return None
    rows = runner.sample(reference.source, _MOST_REFERENCE_ROWS, "accuracy", reference.rows)
    found = runner.measure(reference.source, answers_of, "reference", rows)
    return float(equal(reference.y[found["row"]], found["answer"]).mean())


def estimate(
    model: Model,
    pool: Data,
    *,
    reference: Data | None = None,
    labels: Labels | None = None,
    from_: Runs | None = None,
    encoder: Encoders | None = None,
    trials: TrialList | None = None,
    cluster: str | None = None,
    **common: Unpack[Common],
) -> Estimate:
    """Estimate the accuracy on a pool from an answered audit, or else guess it.

    Parameters
    ----------
    model : str, path, torch.nn.Module or DataFrame
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module. For a model that cannot be run,
        "predictions:FILE" or a DataFrame of its predictions.
    pool : path, array, (x, y), dict or dataset
        Inputs from the field. Their own labels, if any, are not read.
    reference : path, array, (x, y), dict or dataset, optional
        Labelled inputs that the model was not trained on, which the guess learns from.
    labels : path, saved Selection, dict, or a list of these, optional
        The answers to the audit, and any others: tables, Label Studio exports, labelled runs, or dicts from id to
        class.
    from_ : path, saved Selection, or a list of these, optional
        The selections that drew an audit.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, such as "hf:facebook/dinov2-small", or "auto", which downloads the recommended ones. Their
        second opinion improves the guess.
    trials : path or list of (a, b), optional
        For a verification model: a VoxCeleb or Kaldi list of the pool's trials.
    cluster : str, optional
        A column of the pool's table, such as a scene or a patient. Rows with one value count as one draw. By default,
        copies and repeated shots are found.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Estimate
        `accuracy` with its 95% interval `low` to `high`, all None without an answered audit; and the `guess`,
        beside the `reference_accuracy`.

    Examples
    --------
    >>> result = sorespot.estimate("model.toml", "pool.npz", from_="round1", labels="round1")
    >>> result.low < result.accuracy < result.high
    True
    """
    folders = list(dict.fromkeys(saved_folder(run).resolve() for run in several(from_)))
    tables = paths_among(labels)
    with session_for("estimate", model, pool, common, encoder) as session:
        source = session.data(pool, "pool", trials)
        subject = session.subject
        answers = read_answers(answer_files(labels), source, subject.classes).labels
        cluster = cluster_column(source, cluster)
        runs = {folder: read_run(folder, "select") for folder in folders}
        if (
            subject.task.needs_threshold and subject.card.threshold is None and runs
        ):  # an audit is of the decisions that it saw
            subject.adopt_threshold(runs[folders[0]].summary.get("threshold_in_use", 0))
        designs = {folder: read_design(run, source, subject) for folder, run in runs.items()}
        known = None if reference is None else session.unseen(reference, "reference")
        request = RankingRequest(session.runner, source, known, encoders=session.encoders, needed=len(answers))
        ranking = auto(replace(request, wants_all=True)).given(answers)
        if ranking.advice:
            ranking.advice.tell()
        before = _accuracy_on(session.runner, known)
        y = with_answers(subject.classes.blank(len(source), UNSURE), answers)
        samples = _samples(designs, ranking, y, subject.classes)
        size = int(source.with_signal(np.arange(len(source))).sum())
        audited = None
        guess = _guessed_accuracy(ranking, y, size)
        clusters = pool_clusters(session.runner, source, ranking, cluster, is_needed=bool(samples))
        if samples:
            audited = _audited(samples, ranking, y, size, clusters)
        else:
            notices.skip("accuracy on the pool", "measuring it needs an answered audit, from `select --audit`")

        values: dict[str, Any] = {
            "accuracy": None,
            "low": None,
            "high": None,
            "guess": guess,
            "reference_accuracy": before,
        }
        summary: dict[str, Any] = {
            "pool_size": len(source),
            "clusters": clusters.count,
            "audit_answered": 0,
            "audit_unanswered": 0,
        }
        notes = cluster_notes(clusters, cluster) if audited else []
        if others := int(equal(y, OTHER).sum()):
            shares = (design.share_of_others(y, size) for design in designs.values() if design)
            share = min(filter(None, shares), key=lambda rate: rate.high - rate.low, default=None)
            summary |= {"other_answers": others}
            summary |= dict(zip(("other_share", "other_share_low", "other_share_high"), share or (None,) * 3))
            notes.insert(0, others_note(others, len(answers), share))
        if audited:
            values |= {"accuracy": audited.accuracy, "low": audited.low, "high": audited.high}
            summary |= {"audit_answered": audited.answered, "audit_unanswered": audited.unanswered}
            step = (
                session.next("see where it errs", "evaluate", pool, trials=trials, labels=tables)
                if "repair from answers" in subject.task.cannot
                else session.next(
                    "learn from the answers", "repair", reference, from_=folders, labels=tables, encoder=encoder
                )
            )
        else:
            step = session.next(
                "draw an audit, and label it",
                "select",
                pool,
                budget=1,
                audit=200,
                reference=reference,
                encoder=encoder,
                trials=trials,
                cluster=cluster,
            )
        report = estimate_report(guess, before, len(source), audited, step, notes)
        return session.finish(
            Estimate,
            report,
            values | summary,
            {
                "labels": tables,
                "from": folders,
                "trials": path_of(trials),
                "cluster": cluster,
                "encoder": encoder_option(encoder),
            },
            **values,
        )
