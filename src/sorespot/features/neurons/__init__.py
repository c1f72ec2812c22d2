"""`neurons` and `coverage`: a model's neurons over a set of inputs."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Unpack, get_args

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError, suggestion
from sorespot.core.medium.mutations import require_mutations
from sorespot.core.neural.coverage import Criteria
from sorespot.core.neural.excitable import has_shapley, require_shapley
from sorespot.core.neural.sensitivity import mean_sensitivity
from sorespot.core.runs.options import Common, Data, Model, at_least
from sorespot.core.runs.report import Next
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.features.neurons.favourites import Favourites, Site
from sorespot.features.neurons.report import PICTURED, Neuron, coverage_report, neurons_files, neurons_report
from sorespot.features.neurons.survey import Estimator, Survey, shapley_passes

NeuronKind = Literal["sensitive", "excitable"]
LossName = Literal["log-odds", "cross-entropy"]
Criterion = Literal["excitable", "nc", "kmnc", "nbc", "snac", "tknc"]

_STEADY_ORDER = 0.5  # the rank correlation between two halves of the inputs


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Neurons(Result):
    rows: tuple[Neuron, ...]
    """Highest first."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Coverage(Result):
    coverage: dict[Criterion, float]


def _survey(session: Session, source: Source, limit: int | None = None, use_labels: bool = False) -> Survey:
    y = source.labels(session.subject.classes) if use_labels else session.subject.classes.blank(len(source))
    return Survey(session.runner, source, y, session.runner.sample(source, limit or len(source), "survey", y=y))


def _sensitive(session: Session, source: Source, limit: int | None) -> tuple[Survey, list[tuple[Neuron, Site]]]:
    """Each value of the default layer is a neuron."""
    subject = session.subject
    survey = _survey(session, source, limit or subject.budget.inputs("sample", len(source), 10, least=20))
    layer = subject.encoder.default_layer
    scores = mean_sensitivity(session.runner, survey.source, survey.rows).tolist()
    return survey, [
        (Neuron(layer.name, number, score), Site(layer, *divmod(number, layer.positions)))
        for number, score in enumerate(scores)
    ]


def _excitable(
    session: Session, source: Source, limit: int | None, estimator: Estimator, loss: LossName
) -> tuple[Survey, list[tuple[Neuron, Site]]]:
    """Each channel of the key layers is a neuron."""
    subject = session.subject
    subject.encoder.require("overrides", "--kind excitable")
    if estimator == "path":
        require_shapley(subject, "the path estimate", "Use --estimator sampling.")
    each = shapley_passes(subject, estimator)
    size = limit or subject.budget.inputs("sample", min(2000, len(source)), 20, each=each, least=4)
    survey = _survey(session, source, size, use_labels=True)
    worth = subject.head.log_odds if loss == "log-odds" else subject.head.loss
    values = survey.mean_shapley(estimator, worth)
    if estimator == "path" and subject.is_large:
        notices.skip("path", "for a model of this size, it takes one gradient, halfway from an input to its mutant")
    if not values.agreement >= _STEADY_ORDER:
        notices.skip(
            "order", "two halves of the inputs do not agree on it, so it may be chance. Give more, with --limit"
        )
    scores = values.scores.tolist()
    sites = [Site(layer, channel) for layer in subject.encoder.key_layers for channel in range(layer.channels)]
    return survey, [(Neuron(site.layer.name, site.channel, score), site) for site, score in zip(sites, scores)]


def _then_generate(session: Session, data: Any) -> Next:
    return session.next("find inputs that break the model", "generate", data, natural=True, sample=100)


def neurons(
    model: Model,
    data: Data,
    *,
    kind: NeuronKind = "sensitive",
    estimator: Estimator = "path",
    loss: LossName = "log-odds",
    limit: int | None = None,
    **common: Unpack[Common],
) -> Neurons:
    """Rank neurons by mean sensitivity, or by mean Shapley value, between inputs and their mutants.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset
        Inputs, with or without labels.
    kind : {"sensitive", "excitable"}, default "sensitive"
        As in NSS, or as in DeepSensor.
    estimator : {"path", "sampling", "exact"}, default "path"
        Of Shapley values: integrated gradients, random orders, or enumeration of up to 16 neurons.
    loss : {"log-odds", "cross-entropy"}, default "log-odds"
        What Shapley values share out.
    limit : int, optional
        The size of the sample. By default it follows the model's cost.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Neurons
        `rows`, highest first, each with `layer`, `neuron` and `score`.

    Examples
    --------
    >>> sorespot.neurons("model.toml", "reference.npz", kind="excitable").rows[0].layer
    '2:relu:1'
    """
    choices = {
        "kind": (kind, get_args(NeuronKind)),
        "estimator": (estimator, get_args(Estimator)),
        "loss": (loss, get_args(LossName)),
    }
    for flag, (value, allowed) in choices.items():
        if value not in allowed:
            raise InputError(f'--{flag} "{value}" is unknown. {suggestion(value, allowed)}')
    at_least(1, limit=limit)
    with session_for("neurons", model, data, common) as session:
        subject = session.subject
        source = session.data(data, "data")
        subject.encoder.require("neurons", "neurons")
        require_mutations(subject.medium)
        if kind == "sensitive":
            survey, scored = _sensitive(session, source, limit)
        else:
            survey, scored = _excitable(session, source, limit, estimator, loss)
        scored.sort(key=lambda one: -one[0].score)
        rows = [neuron for neuron, _ in scored]
        favourites = Favourites(survey, [site for _, site in scored[:PICTURED]])
        return session.finish(
            Neurons,
            neurons_report(kind, rows, favourites, _then_generate(session, data)),
            {"kind": kind, "neurons": len(rows), "inputs": len(survey.rows)},
            {"kind": kind, "estimator": estimator, "loss": loss, "limit": limit},
            lambda: neurons_files(rows),
            rows=tuple(rows),
        )


def coverage(
    model: Model,
    data: Data,
    *,
    reference: Data,
    threshold: float = Criteria.threshold,
    sections: int = Criteria.sections,
    top: int = Criteria.top,
    **common: Unpack[Common],
) -> Coverage:
    """Measure how much of the model a set of inputs exercises, by six criteria.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset
        The inputs to judge.
    reference : path, array, (x, y), dict or dataset
        Ordinary inputs, which set each neuron's usual range.
    threshold : float, default 0.5
        For NC: a neuron is on above this, with its layer scaled to 0..1.
    sections : int, default 100
        For KMNC: into how many sections each range is cut.
    top : int, default 1
        For TKNC: how many neurons lead a layer.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Coverage
        `coverage`: each criterion's covered share.

    Examples
    --------
    >>> sorted(sorespot.coverage("model.toml", "pool.npz", reference="reference.npz").coverage)
    ['excitable', 'kmnc', 'nbc', 'nc', 'snac', 'tknc']
    """
    at_least(1, sections=sections, top=top)
    if not 0 <= threshold < 1 or sections > 10_000:
        raise InputError("--threshold must be from 0 to under 1, and --sections at most 10000.")
    with session_for("coverage", model, data, common) as session:
        subject = session.subject
        subject.encoder.require("neurons", "coverage")
        tests, usual = (_survey(session, session.data(*given)) for given in ((data, "data"), (reference, "reference")))
        values = tests.coverage(usual, Criteria(threshold, sections, top))
        if has_shapley(subject):
            size = subject.budget.inputs("usual excitement", min(2000, len(usual.source)), 2, least=20)
            sample = session.runner.sample(usual.source, size, "limits")
            values = {"excitable": tests.excitable_coverage(replace(usual, rows=sample))} | values
        else:
            reason = subject.encoder.lacks.get("gradients") or subject.encoder.lacks["overrides"]
            notices.skip("excitable", f"this criterion needs Shapley values, but {reason}")
        report = coverage_report(values, len(tests.rows), _then_generate(session, data))
        options = {"threshold": threshold, "sections": sections, "top": top}
        return session.finish(Coverage, report, {"coverage": values}, options, coverage=values)
