"""`estimate`: the model's accuracy on a pool."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.answers import read_answers, with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import several
from sorespot.core.data.label_arrays import OTHER, UNSURE, Label, equal
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.matches import Matches
from sorespot.core.matching import answers as answers_of
from sorespot.core.matching import cluster_notes
from sorespot.core.model import Subject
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
from sorespot.core.runs.session import Session, session_for
from sorespot.core.stats.audit import Sample, beyond_the_pool, error_interval
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate
from sorespot.features.select.audit_design import Design, read_design
from sorespot.features.select.clusters import pool_clusters
from sorespot.features.select.estimate_report import Audited, estimate_report, others_note
from sorespot.features.select.ranker import auto
from sorespot.features.select.ranking import Ranking, RankingRequest

_MOST_REFERENCE_ROWS = 5000
_FLIPPED_BY_ROUNDING = 0.02  # the share of close calls that another device or batch size may change
_AUDIT_SIZE = 200  # suggested in the next step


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


def _audit_designs(folders: Sequence[Path], pool: Source, subject: Subject) -> dict[Path, Design | None]:
    """How each selection drew its audit, if it drew one. A model without a threshold takes the first one's."""
    runs = {folder: read_run(folder, "select") for folder in folders}
    if runs and subject.task.needs_threshold and subject.card.threshold is None:
        # An audit measures the decisions that were made when it was drawn.
        subject.adopt_threshold(runs[folders[0]].summary.get("threshold_in_use", 0))
    return {folder: read_design(run, pool, subject) for folder, run in runs.items()}


def _ranked(session: Session, pool: Source, reference: Labelled | None, answers: Mapping[int, Label]) -> Ranking:
    """The risk of every input of the pool, given the answers."""
    request = RankingRequest(
        session.runner, pool, reference, encoders=session.encoders, needed=len(answers), wants_all=True
    )
    ranking = auto(request).given(answers)
    if ranking.advice:
        ranking.advice.tell()
    return ranking


def _check_predictions(design: Design, ranking: Ranking, classes: Classes, folder: Path) -> None:
    """Refuse an audit whose rows the model now answers differently. No fingerprint sees all changes of its code."""
    is_drawn = np.isin(ranking.rows, design.drawn.row)
    now = dict(zip(ranking.rows[is_drawn].tolist(), classes.as_numbers(ranking.predicted[is_drawn])))
    changed = sum(now.get(row) != then for row, then in zip(design.drawn.row, design.drawn.predicted))
    if changed <= 1 + _FLIPPED_BY_ROUNDING * len(design.drawn.row):
        return
    cause = f"this one answers {changed} of its {len(design.drawn.row)} rows differently"
    if read_run(folder, "select").summary["format"] > 1:
        raise InputError(f"{folder}: its audit was drawn for another model: {cause}. Give that, or draw a new one.")
    # Format 1 cropped and batched some inputs otherwise, and its runs must still open.
    notices.skip("this model", f"the accuracy is that of the model as {folder} ran it, and {cause}")


def _answered_audits(
    designs: Mapping[Path, Design | None], ranking: Ranking, y: np.ndarray, classes: Classes
) -> list[Sample]:
    """A sample for each audit that has answers, and a warning for each other run."""
    samples = []
    for folder, design in designs.items():
        if design is None:
            notices.warn(f"{folder}: has no audit.")
        elif sample := design.sample(y, classes):
            _check_predictions(design, ranking, classes, folder)
            samples.append(sample)
        else:
            notices.warn(f"{folder}: none of its audit is answered in --labels.")
    return samples


def _audit_matches(ranking: Ranking, drawn: frozenset[int], y: np.ndarray, clusters: Clusters) -> Matches:
    """The truth and the model's answer for each labelled row of the audit."""
    places = np.flatnonzero(np.isin(ranking.rows, list(drawn)) & ~equal(y[ranking.rows], UNSURE))
    rows = ranking.rows[places]
    return Matches(rows, y[rows], ranking.predicted[places], ranking.confidence[places], clusters[rows])


def _audited(samples: list[Sample], ranking: Ranking, y: np.ndarray, size: int, clusters: Clusters) -> Audited | None:
    """The audits' measure of the accuracy on `size` inputs. Those outside the ranking got no answer, so are errors."""
    if not samples:
        notices.skip("accuracy on the pool", "measuring it needs an answered audit, from `select --audit`")
        return None
    drawn = frozenset().union(*(sample.rows for sample in samples))
    ranked = len(ranking.rows)
    matches = _audit_matches(ranking, drawn, y, clusters)
    accuracy, high, low = ((1 - error) * ranked / size for error in error_interval(samples, ranked))
    design_effect = 1 + (clusters.largest_effect - 1) * matches.clusters.correlation(matches.right)
    widened = beyond_the_pool(Rate(accuracy, low, high), size, design_effect)
    return Audited(*widened, answered=len(matches), unanswered=len(drawn) - len(matches))


def _share_of_others(designs: Iterable[Design | None], y: np.ndarray, size: int) -> Rate | None:
    """The share of the pool that is of no class, by the audit that gives the narrowest interval."""
    shares = (design.share_of_others(y, size) for design in designs if design)
    return min(filter(None, shares), key=lambda rate: rate.high - rate.low, default=None)


def _others_summary(others: int, share: Rate | None) -> dict[str, Any]:
    value, low, high = share or (None, None, None)
    return {"other_answers": others, "other_share": value, "other_share_low": low, "other_share_high": high}


def _guessed_accuracy(ranking: Ranking, y: np.ndarray, size: int) -> float:
    """The accuracy if each labelled input counts as what it is, and each other at its risk."""
    given = y[ranking.rows]
    risk = np.where(equal(given, UNSURE), ranking.score, ~equal(given, ranking.predicted))
    return float((1 - risk).sum() / size)


def _accuracy_on(runner: Runner, reference: Labelled | None) -> float | None:
    """The accuracy on a sample of the reference. None where the model has not answered it."""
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
    label_paths = paths_among(labels)
    with session_for("estimate", model, pool, common, encoder) as session:
        source = session.data(pool, "pool", trials)
        classes = session.subject.classes
        answers = read_answers(answer_files(labels), source, classes).labels
        y = with_answers(classes.blank(len(source), UNSURE), answers)
        cluster = cluster_column(source, cluster)
        designs = _audit_designs(folders, source, session.subject)
        known = None if reference is None else session.unseen(reference, "reference")

        ranking = _ranked(session, source, known, answers)
        reference_accuracy = _accuracy_on(session.runner, known)
        samples = _answered_audits(designs, ranking, y, classes)
        size = int(source.with_signal(np.arange(len(source))).sum())
        guess = _guessed_accuracy(ranking, y, size)
        clusters = pool_clusters(session.runner, source, ranking, cluster, is_needed=bool(samples))
        audited = _audited(samples, ranking, y, size, clusters)

        fields: dict[str, Any] = {
            "accuracy": audited and audited.accuracy,
            "low": audited and audited.low,
            "high": audited and audited.high,
            "guess": guess,
            "reference_accuracy": reference_accuracy,
        }
        summary = {
            **fields,
            "pool_size": len(source),
            "clusters": clusters.count,
            "audit_answered": audited.answered if audited else 0,
            "audit_unanswered": audited.unanswered if audited else 0,
        }
        notes = cluster_notes(clusters, cluster) if audited else []
        if others := int(equal(y, OTHER).sum()):
            share = _share_of_others(designs.values(), y, size)
            summary |= _others_summary(others, share)
            notes.insert(0, others_note(others, len(answers), share))

        if not audited:
            repeated = {"reference": reference, "encoder": encoder, "trials": trials, "cluster": cluster}
            step = session.next("draw an audit, and label it", "select", pool, budget=1, audit=_AUDIT_SIZE, **repeated)
        elif "repair from answers" in session.task.cannot:
            step = session.next("see where it errs", "evaluate", pool, trials=trials, labels=label_paths)
        else:
            purpose = "learn from the answers"
            step = session.next(purpose, "repair", reference, from_=folders, labels=label_paths, encoder=encoder)
        options = {
            "labels": label_paths,
            "from": folders,
            "trials": path_of(trials),
            "cluster": cluster,
            "encoder": encoder_option(encoder),
        }
        report = estimate_report(guess, reference_accuracy, len(source), audited, step, notes)
        return session.finish(Estimate, report, summary, options, **fields)
