"""`drift`: whether a pool differs from the reference, how much of it is strange, and what that part looks like."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import is_known
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.passes import Runner
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import Common, Data, Encoders, Model, PathLike, cluster_column, encoder_option
from sorespot.core.runs.report import Next
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.core.slices import Phrases
from sorespot.features.drift.descriptions import descriptions
from sorespot.features.drift.outcome import Outcome
from sorespot.features.drift.passes import Sample, Scored, Side
from sorespot.features.drift.report import DriftFindings
from sorespot.features.select import EncoderUse, Estimate, estimate


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Drift(Result):
    drifted: bool
    p_value: float
    novel_share: float
    low: float
    high: float
    ids: tuple[str, ...]
    """Of the inputs that could be read, the strangest first."""
    scores: tuple[float, ...]
    groups: tuple[int, ...]
    """0 for an input that is in none."""


def _may_do_harm(outcome: Outcome) -> bool:
    """Whether the accuracy on the pool is worth measuring. An outage is to be mended first."""
    return outcome.drifted and not outcome.outage.failed


def _is_labelled(source: Source, classes: Classes) -> bool:
    try:
        return bool(is_known(source.labels(classes)).any())
    except InputError:  # its folders need not be classes
        return False


def _guess(session: Session, pool: Source, reference: Source, encoder: Encoders | None) -> Estimate:
    """`estimate`'s guess at the accuracy on the pool."""
    labelled = reference if _is_labelled(reference, session.subject.classes) else None
    guessed = estimate(session.subject, pool, reference=labelled, encoder=encoder, seed=session.seed, quiet=True)
    for check, reason in guessed.summary["not_checked"].items():
        if check in EncoderUse.CHECKS:
            notices.skip(check, reason)
    return guessed


def _sides(session: Session, pool: Source, reference: Source) -> list[Side]:
    if isinstance(session.model, Subject):
        return Side.both(session.runner, session.viewing_encoder(session.subject), pool, reference)
    own = session.task.viewer(session.model)
    viewer = session.viewing_encoder(own) or own
    return Side.without_answers(Runner(viewer, session.seed, cached=True), pool, reference)


def _findings(
    session: Session, pool: Source, reference: Source, cluster: str | None, encoder: Encoders | None
) -> DriftFindings:
    """Test a sample of both sides, score the whole pool, and describe its groups of strange inputs."""
    pool_side, reference_side = _sides(session, pool, reference)
    sample = Sample.of(pool_side, reference_side, cluster)
    scored = Scored.of(pool_side, sample)
    guess = (
        _guess(session, pool, reference, encoder)
        if _may_do_harm(sample.outcome) and "estimate" not in session.task.cannot
        else None
    )
    phrases = (
        Phrases.among(session.encoders_for(pool.medium), pool.medium, session.seed) if scored.groups.any() else None
    )
    return DriftFindings(
        pool=pool,
        outcome=sample.outcome,
        compared=sample.compared,
        scored=scored,
        classes=session.subject.classes.names if pool_side.model else (),
        properties=pool_side.viewer.subject.medium.properties,
        estimate=guess,
        descriptions=descriptions(phrases, pool, reference, sample, scored),
    )


def _next_step(
    session: Session, outcome: Outcome, pool: Data, reference: Data, cluster: str | None, encoder: Encoders | None
) -> Next | None:
    if outcome.outage.failed:
        return None
    if not outcome.drifted or "--audit" in session.task.cannot:
        return session.next("label its likely errors", "select", pool, cluster=cluster)
    purpose = "to see whether it does harm, label an audit"
    return session.next(
        purpose, "select", pool, reference=reference, budget=20, audit=100, cluster=cluster, encoder=encoder
    )


def _result(session: Session, findings: DriftFindings, step: Next | None, options: Mapping[str, Any]) -> Drift:
    outcome = findings.outcome
    scored = findings.scored
    return session.finish(
        Drift,
        findings.report(step),
        findings.summary(),
        options,
        files=findings.files,
        cases=findings.cases,
        drifted=outcome.drifted,
        p_value=outcome.p_value,
        novel_share=outcome.share.value,
        low=outcome.share.low,
        high=outcome.share.high,
        ids=tuple(findings.pool.ids[row] for row in scored.rows[findings.order].tolist()),
        scores=tuple(scored.scores[findings.order].tolist()),
        groups=tuple(scored.groups[findings.order].tolist()),
    )


def drift(
    model: Model,
    pool: Data,
    *,
    reference: Data,
    cluster: str | None = None,
    encoder: Encoders | None = None,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    **common: Unpack[Common],
) -> Drift:
    """Say whether a pool differs from the reference, and find its strangest inputs.

    Parameters
    ----------
    model : str, path, torch.nn.Module or DataFrame
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module. For a model that cannot be run,
        "predictions:FILE" or a DataFrame of its predictions.
    pool : path, array, (x, y), dict or dataset
        Inputs from the field. Their own labels, if any, are not read.
    reference : path, array, (x, y), dict or dataset
        Inputs like those that the model was made for, but not trained on. Labels are optional.
    cluster : str, optional
        A column of the data's table, such as a scene or a patient. Rows with one value count as one draw. By default,
        copies and repeated shots are found. "none" says that the rows are independent.
    encoder : str, path or torch.nn.Module, optional
        A pretrained encoder that looks at the inputs in the model's stead, such as "hf:facebook/dinov2-small".
        One that reads texts also describes the groups of strange inputs.
    junit : str or path, optional
        Also write JUnit XML to this file.
    markdown : str or path, optional
        Also append the verdict and its main table to this file, for a pull request or a job summary.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Drift
        Whether it `drifted`, and the `p_value`; the `novel_share` of the pool, from `low` to `high`; and `ids`,
        `scores` and `groups`, the strangest first. It `passed` unless it drifted, or the data is too
        little to tell.

    Examples
    --------
    >>> result = sorespot.drift("model.toml", "pool.npz", reference="reference.npz")
    >>> len(result.ids), result.low <= result.novel_share <= result.high
    (60, True)
    """
    withdraw(junit)
    with session_for("drift", model, pool, common, encoder) as session:
        pool_source = session.data(pool, "pool")
        reference_source = session.data(reference, "reference")
        session.warn_if_trained_on(reference_source)
        cluster = cluster_column(pool_source, cluster)
        findings = _findings(session, pool_source, reference_source, cluster, encoder)

        step = _next_step(session, findings.outcome, pool, reference, cluster, encoder)
        options = {"cluster": cluster, "encoder": encoder_option(encoder), "junit": junit, "markdown": markdown}
        return _result(session, findings, step, options)
