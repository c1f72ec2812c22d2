"""`select`: which inputs to label."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from sorespot.core import notices
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.runs.options import (
    Common,
    Data,
    Encoders,
    Labels,
    Model,
    TrialList,
    amount,
    budget_of,
    encoder_option,
    path_of,
    paths_among,
)
from sorespot.core.runs.report import InRun, Next
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import session_for
from sorespot.features.select.belief import Belief
from sorespot.features.select.comparing import Comparison, compare
from sorespot.features.select.estimate_report import fall_words
from sorespot.features.select.estimating import Estimate, estimate
from sorespot.features.select.label_doubts import LabelledRows, mislabelled
from sorespot.features.select.methods import Method, method_named
from sorespot.features.select.opinion_on_rows import second_opinion
from sorespot.features.select.ranker import auto
from sorespot.features.select.ranking import EncoderUse, Ranking, RankingRequest
from sorespot.features.select.round import Round, RoundRequest

__all__ = [
    "Belief",
    "Comparison",
    "EncoderUse",
    "Estimate",
    "LabelledRows",
    "Ranking",
    "RankingRequest",
    "Selection",
    "auto",
    "compare",
    "estimate",
    "fall_words",
    "mislabelled",
    "second_opinion",
    "select",
]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Selection(Result):
    """The selected inputs, in the order to label."""

    ids: tuple[str, ...]
    predicted: tuple[str, ...]
    suspected: tuple[str, ...]
    scores: tuple[float, ...]
    """Higher is more likely wrong. For "auto", the probability of an error, or a detector's expected errors."""
    audit_ids: tuple[str, ...]


def _check_method_options(method: Method, originals: Data | None, encoder: Encoders | None) -> None:
    if originals is not None and method != "nss":
        raise InputError("--originals is for --method nss. Add that, or leave it out.")
    if several(encoder) and method != "auto":
        raise InputError("--encoder is for --method auto. Leave one of them out.")


def _result(request: RoundRequest, picks: Round, step: Next, options: Mapping[str, Any]) -> Selection:
    report = picks.report(step)
    summary = {
        "method": request.method,
        "pool_size": len(request.pool),
        "selected": len(picks.ids),
        "audited": len(picks.audit_ids),
        **picks.summary(),
    }
    return request.session.finish(
        Selection,
        report,
        summary,
        options,
        picks.files,
        ids=tuple(picks.ids),
        predicted=tuple(picks.predicted),
        suspected=tuple(picks.suspected),
        scores=tuple(picks.scores),
        audit_ids=tuple(picks.audit_ids),
    )


def select(
    model: Model,
    pool: Data,
    *,
    budget: int | str = "5%",
    reference: Data | None = None,
    labels: Labels | None = None,
    method: Method = "auto",
    audit: int | str = 0,
    originals: Data | None = None,
    ray: str | None = None,
    encoder: Encoders | None = None,
    trials: TrialList | None = None,
    cluster: str | None = None,
    **common: Unpack[Common],
) -> Selection:
    """Choose the inputs of an unlabelled pool that the model most likely gets wrong.

    Parameters
    ----------
    model : str, path, torch.nn.Module or DataFrame
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module. For a model that cannot be run,
        "predictions:FILE" or a DataFrame of its predictions.
    pool : path, array, (x, y), dict or dataset
        Inputs from the field. Their own labels, if any, are not read.
    budget : int or str, default "5%"
        How many to choose: a count, or a percentage of the pool.
    reference : path, array, (x, y), dict or dataset, optional
        Labelled inputs that the model was not trained on, which the ranking learns from.
    labels : path, saved Selection, dict, or a list of these, optional
        The answers so far, which the ranking learns from: tables, Label Studio exports, labelled runs, or dicts from id
        to class.
    method : str, default "auto"
        "auto" combines several signals. The published methods are "nss", "gini", "margin", "entropy", "nns", "datis",
        "dsa" and "mdsa", and "random" is a baseline.
    audit : int or str, default 0
        Also draw this many other rows, from whose answers `estimate` gives an interval.
    originals : path, array, (x, y), dict or dataset, optional
        For "nss": the unmutated original of each row of the pool, in order.
    ray : str, optional
        Run the passes on Ray: "local", or the address of a cluster.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, such as "hf:facebook/dinov2-small", or "auto", which downloads the recommended ones. They
        give a second opinion on each input.
    trials : path or list of (a, b), optional
        For a verification model: a VoxCeleb or Kaldi list of the pool's trials.
    cluster : str, optional
        A column of the pool's table, such as a scene or a patient. Each value gets one pick before any gets a second.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Selection
        `ids`, `predicted`, `suspected` and `scores`, in the order to label; and `audit_ids`.

    Examples
    --------
    >>> picks = sorespot.select("model.toml", "pool.npz", reference="reference.npz", budget="10%")
    >>> len(picks.ids)
    6
    """
    _check_method_options(method, originals, encoder)
    chosen_method = None if method == "auto" else method
    with session_for("select", model, pool, common, encoder) as session:
        session.task.require_options(method=chosen_method, audit=audit or None)
        method_named(method)  # an unknown one is refused before the pool is opened
        source = session.data(pool, "pool", trials)
        wanted = budget_of(budget, len(source))
        audited = amount(audit, len(source), "--audit")
        out = common.get("out")

        with on_cluster(session.passes, session.recipe, ray) as runner:
            request = RoundRequest(
                session=session,
                runner=runner,
                pool=source,
                wanted=wanted,
                audited=audited,
                method=method,
                reference=reference,
                originals=originals,
                labels=labels,
                cluster=cluster,
                out=None if out is None else Path(out).expanduser(),
            )
            picks = session.task.part(Round).of(request)
        if len(picks.ids) < wanted:
            notices.warn(f"only {len(picks.ids)} inputs are left to select, and the budget was {wanted}.")

        answers = picks.labels_to_give(paths_among(labels))
        repeated = {"encoder": encoder, "trials": trials, "cluster": picks.cluster, "labels": answers}
        if audited:
            purpose = "label both tables (or use the pages in the report), then estimate the accuracy"
            step = session.next(purpose, "estimate", pool, reference=reference, **repeated, from_=InRun())
        else:
            purpose = f"{picks.LABELLING}, then select another round"
            of_a_round = {"budget": budget, "reference": reference, "originals": originals, "method": chosen_method}
            step = session.next(purpose, "select", pool, **of_a_round, **repeated)
        options = {
            "budget": budget,
            "method": method,
            "audit": audit,
            "labels": paths_among(labels),
            "ray": ray,
            "cluster": picks.cluster,
            "trials": path_of(trials),
            "encoder": encoder_option(encoder),
        }
        return _result(request, picks, step, options)
