"""`diagnose`: why the model fails."""

from dataclasses import dataclass
from typing import Unpack

from sorespot.core.errors import InputError
from sorespot.core.preflight import card_check
from sorespot.core.runs.options import Common, Data, Model, cluster_column, positive
from sorespot.core.runs.report import InRun
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.features.diagnose.diagnoser import Diagnoser
from sorespot.features.diagnose.examination import examine
from sorespot.features.diagnose.findings import BACKDOORS, FAULTS, Finding
from sorespot.features.diagnose.report import DiagnosisReport

__all__ = ["BACKDOORS", "FAULTS", "Diagnosis", "Finding", "diagnose"]

_ABOUT_ROWS = ("nan",)
"""Problems that are mended by leaving some rows out."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diagnosis(Result):
    findings: tuple[Finding, ...]
    suspects: tuple[str, ...]
    """The ids of all training rows, worst first. Empty without `train`."""


def diagnose(
    model: Model,
    data: Data,
    *,
    train: Data | None = None,
    effort: float = 1,
    cluster: str | None = None,
    **common: Unpack[Common],
) -> Diagnosis:
    """Look for a backdoor and for undertraining; with `train`, also for poisoned rows, overfitting and wrong labels.

    For a verification model, look for inputs filed under the wrong speaker: in `train`, or else in `data`.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset
        A few hundred clean labelled inputs that the model was not trained on.
    train : path, array, (x, y), dict or dataset, optional
        The labelled inputs that the model was trained on, which are searched for poisoned rows and wrong labels.
    effort : float, default 1
        The search for backdoors may take this many times ten minutes. What does not fit is screened or left out.
    cluster : str, optional
        Rows with one value in this column, such as a scene, count once. By default, repeated shots are found.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Diagnosis
        `findings`, each with `kind`, `evidence`, `measures`, and for a backdoor `target`, `sources` and `mapping`;
        and `suspects`, worst first. It `passed` if there is no finding.

    Examples
    --------
    >>> result = sorespot.diagnose("model.toml", "reference.npz", train="train.npz")
    >>> [(finding.kind, finding.target) for finding in result.findings]
    [('backdoor', 'cat')]
    """
    positive(effort=effort)
    with session_for("diagnose", model, data, common) as session:
        return session.task.part(Diagnoser).diagnose(session, data, train, effort, cluster)


def diagnose_classifier(
    session: Session, data: Data, train: Data | None, effort: float, cluster: str | None
) -> Diagnosis:
    clean = session.unseen(data, "data")
    trained = None if train is None else session.labelled(train, "train")
    column = cluster_column(clean.source, cluster)
    if session.subject.encoder.random_outputs:
        raise InputError(f"{session.subject.name}: nothing is diagnosed while its outputs are random in eval mode.")
    # A wrong card looks just like a badly trained model, and makes false backdoors too.
    for problem in card_check(session.runner, clean.source).examined().problems:
        if problem.kind not in _ABOUT_ROWS:
            raise InputError(f"{clean.source.name}: nothing is diagnosed while `check` fails: {problem.message}")
    state = examine(session.runner, clean, trained, effort, column)
    explanation = session.next("see whether it is a shortcut", "explain", data, train=train)
    output = DiagnosisReport(session.subject, state, trained.source if trained else None, explanation)
    if state.backdoors or (trained and state.findings):
        step = session.next("repair it", "repair", data, from_=InRun(), train=train)
    else:
        step = session.next("find inputs that break it", "generate", data, natural=True, sample=100)
    summary = {
        "passed": not state.findings,
        "findings": [finding.summary() for finding in state.findings],
        "checked": state.checked,
        "blind_spots": state.blind_spots,
        "inputs": len(state.y),
        "distinct_inputs": state.distinct,
    }
    suspects = tuple(trained.source.ids[row] for row in state.suspects.rows) if trained and state.suspects else ()
    return session.finish(
        Diagnosis,
        output.report(step),
        summary,
        {"effort": effort, "cluster": column},
        output.files,
        findings=tuple(state.findings),
        suspects=suspects,
    )
