"""`neurons` and `coverage`: a model's neurons over a set of inputs."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from sorespot import notices
from sorespot.api.options import Common, at_least
from sorespot.api.session import Session, session_for
from sorespot.errors import InputError, suggestion
from sorespot.media.mutations import require_mutations
from sorespot.neural.coverage import Criteria
from sorespot.neural.excitable import has_shapley, neuron_names, require_shapley
from sorespot.neural.losses import LOSSES
from sorespot.neural.surveys import ESTIMATORS, Survey, affordable_inputs
from sorespot.outputs.surveys import Neuron, coverage_report, neurons_files, neurons_report
from sorespot.runs.report import Next
from sorespot.runs.result import Result
from sorespot.selection.nss import mean_sensitivity


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Neurons(Result):
    rows: tuple[Neuron, ...]
    """Highest first."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Coverage(Result):
    coverage: dict[str, float]


def _survey(session: Session, data: Any, role: str, limit: int | None = None, use_labels: bool = False) -> Survey:
    source = session.data(data, role)
    y = source.labels(session.subject.classes) if use_labels else np.full(len(source), -1)
    return Survey(session.runner, source, y, session.runner.sample(source, limit or len(source), "survey", y=y))


def _then_generate(session: Session, data: Any) -> Next:
    return session.next("find inputs that break the model", "generate", data, natural=True, sample=100)


def neurons(
    model: Any,
    data: Any,
    *,
    kind: str = "sensitive",
    estimator: str = "path",
    loss: str = "log-odds",
    limit: int | None = None,
    **common: Unpack[Common],
) -> Neurons:
    """Rank neurons by mean sensitivity, or by mean Shapley value, between inputs and their mutants."""
    choices = {
        "kind": (kind, ("sensitive", "excitable")),
        "estimator": (estimator, ESTIMATORS),
        "loss": (loss, tuple(LOSSES)),
    }
    for flag, (value, allowed) in choices.items():
        if value not in allowed:
            raise InputError(f'--{flag} "{value}" is unknown. {suggestion(value, allowed)}')
    at_least(1, limit=limit)
    with session_for("neurons", model, data, common) as session:
        subject = session.subject
        subject.require("neurons", "neurons")
        require_mutations(subject.medium)
        if kind == "sensitive":
            survey = _survey(session, data, "data", limit or max(20, subject.passes_in(10)))
            scores = mean_sensitivity(session.runner, survey.source, survey.rows).numpy()
            names = [(subject.default_layer.name, neuron) for neuron in range(len(scores))]
        else:
            subject.require("overrides", "--kind excitable")
            if estimator == "path":
                require_shapley(subject, "the path estimate", "Use --estimator sampling.")
            survey = _survey(session, data, "data", limit or affordable_inputs(subject, estimator), use_labels=True)
            scores, names = survey.mean_shapley(estimator, LOSSES[loss]).numpy(), neuron_names(subject.key_layers)
        scored = (Neuron(layer, neuron, score) for (layer, neuron), score in zip(names, scores.tolist()))
        rows = sorted(scored, key=lambda row: -row.score)
        return session.finish(
            Neurons,
            neurons_report(kind, rows, len(survey.rows), _then_generate(session, data)),
            {"kind": kind, "neurons": len(rows), "inputs": len(survey.rows)},
            {"kind": kind, "estimator": estimator, "loss": loss, "limit": limit},
            lambda: neurons_files(rows),
            rows=tuple(rows),
        )


def coverage(
    model: Any,
    data: Any,
    *,
    reference: Any,
    threshold: float = Criteria.threshold,
    sections: int = Criteria.sections,
    top: int = Criteria.top,
    **common: Unpack[Common],
) -> Coverage:
    """How much of the model a set of inputs exercises, by six criteria. The reference sets the usual ranges."""
    at_least(1, sections=sections, top=top)
    if not 0 <= threshold < 1 or sections > 10_000:
        raise InputError("--threshold must be from 0 to under 1, and --sections at most 10000.")
    with session_for("coverage", model, data, common) as session:
        subject = session.subject
        subject.require("neurons", "coverage")
        tests, usual = _survey(session, data, "data"), _survey(session, reference, "reference")
        values = tests.coverage(usual, Criteria(threshold, sections, top))
        if has_shapley(subject):
            sample = session.runner.sample(usual.source, min(2000, max(20, subject.passes_in(2))), "limits")
            values = {"excitable": tests.excitable_coverage(replace(usual, rows=sample))} | values
        else:
            reason = subject.lacks.get("gradients") or subject.lacks["overrides"]
            notices.skip("excitable", f"this criterion needs Shapley values, but {reason}")
        report = coverage_report(values, len(tests.rows), _then_generate(session, data))
        options = {"threshold": threshold, "sections": sections, "top": top}
        return session.finish(Coverage, report, {"coverage": values}, options, coverage=values)
