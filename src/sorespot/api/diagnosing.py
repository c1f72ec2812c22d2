"""`diagnose`: why the model fails."""

from dataclasses import dataclass
from typing import Any, Unpack

from sorespot.api.checking import examined
from sorespot.api.options import Common, positive
from sorespot.api.session import session_for
from sorespot.diagnosis.examination import BLIND_SPOTS, examine
from sorespot.diagnosis.findings import Finding
from sorespot.errors import InputError
from sorespot.outputs.diagnosis import Findings
from sorespot.runs.report import InRun
from sorespot.runs.result import Result

_ABOUT_ROWS = ("nan",)
"""Problems that are mended by leaving some rows out."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diagnosis(Result):
    findings: tuple[Finding, ...]
    suspects: tuple[str, ...]
    """The ids of all training rows, worst first. Empty without `train`."""


def diagnose(model: Any, data: Any, *, train: Any = None, effort: float = 1, **common: Unpack[Common]) -> Diagnosis:
    """Look for a backdoor and for undertraining; with `train`, also for overfitting and wrong labels."""
    positive(effort=effort)
    with session_for("diagnose", model, data, common) as session:
        clean, trained = session.unseen(data, "data"), None if train is None else session.labelled(train, "train")
        if session.subject.random_outputs:
            raise InputError(f"{session.subject.name}: nothing is diagnosed while its outputs are random in eval mode.")
        # A wrong card looks just like a badly trained model, and makes false backdoors too.
        for problem in examined(session.runner, clean.source)[2]:
            if problem.kind not in _ABOUT_ROWS:
                raise InputError(f"{clean.source.name}: nothing is diagnosed while `check` fails: {problem.message}")
        state = examine(session.runner, clean, trained, effort)
        output = Findings(session.subject, state, trained.source if trained else None)
        if state.backdoors or (trained and state.findings):
            step = session.next("repair it", "repair", data, from_=InRun(), train=train)
        else:
            step = session.next("find inputs that break it", "generate", data, natural=True, sample=100)
        summary = {
            "findings": [finding.summary() for finding in state.findings],
            "checked": state.checked,
            "blind_spots": BLIND_SPOTS[session.subject.medium.name],
            "inputs": len(state.y),
        }
        suspects = tuple(trained.source.ids[row] for row in state.suspects.rows) if trained and state.suspects else ()
        return session.finish(
            Diagnosis,
            output.report(step),
            summary,
            {"effort": effort},
            output.files,
            findings=tuple(state.findings),
            suspects=suspects,
        )
