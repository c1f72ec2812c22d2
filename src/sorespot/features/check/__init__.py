"""`check`: whether a model and its data are usable."""

from dataclasses import dataclass
from typing import Any, Unpack

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.hashing import hashes_of
from sorespot.core.errors import count
from sorespot.core.preflight import Finding
from sorespot.core.preflight.problems import Problem
from sorespot.core.runs.options import Common, Data, Model
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.features.check.inspection import CheckedData, Inspection
from sorespot.features.check.report import check_report

__all__ = ["Check", "Inspection", "check"]

_OVERLAP_SAMPLE = 100_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Result):
    problems: tuple[str, ...]
    layers: tuple[str, ...]
    accuracy: float | None


def _overlap(session: Session, first: Source, second: Source) -> list[Problem]:
    one, other = (hashes_of(s, session.passes.sample(s, _OVERLAP_SAMPLE, "overlap")) for s in (first, second))
    seen = set(other.values())
    shared = [row for row, content_hash in one.items() if content_hash in seen]
    message = (
        f"the reference and the pool overlap: {count(len(shared), 'input')} of {first.name} "
        f'("{first.ids[(shared or [0])[0]]}" '
        f"is one) also in {second.name}. That flatters every figure; remove them from one of the two."
    )
    if len(shared) > 0.01 * min(len(one), len(other)):
        return [Problem("overlap", message)]
    if shared:
        notices.warn(message)
    return []


def check(
    model: Model,
    data: Data | None = None,
    *,
    pool: Data | None = None,
    reference: Data | None = None,
    **common: Unpack[Common],
) -> Check:
    """List the layers, and catch the usual mistakes in a card and its data.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset, optional
        Inputs to try the card on, best with labels.
    pool : path, array, (x, y), dict or dataset, optional
        Inputs from the field, which are checked for overlap with the others.
    reference : path, array, (x, y), dict or dataset, optional
        Labelled inputs that the model was not trained on, which are checked for overlap with the others.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Check
        `problems`, `layers` and the `accuracy` on a sample. It `passed` if there is no problem. For an embedding
        model, its `summary` has `eer` and `threshold` instead of an accuracy, and for a detector `map50`.

    Examples
    --------
    >>> result = sorespot.check("model.toml", "reference.npz")
    >>> result.problems, result.accuracy
    ((), 1.0)
    """
    given = {
        role: value for role, value in (("data", data), ("reference", reference), ("pool", pool)) if value is not None
    }
    with session_for("check", model, next(iter(given.values()), None), common) as session:
        inspection = session.task.part(Inspection)(session.passes)
        problems = inspection.problems_of_the_model()
        sources = {role: session.single_inputs(value, role) for role, value in given.items()}
        checked = []
        for role, source in sources.items():
            found = inspection.examined(source, use_labels=role != "pool")
            problems += [Problem(p.kind, f"{source.name}: {p.message}", p.cure) for p in found.problems]
            if found.score is not None:
                session.warn_if_trained_on(source)
            checked.append(CheckedData(role, source, found))
        if len(sources) > 1:
            problems += _overlap(session, *list(sources.values())[-2:])
        first = next((one.found for one in checked if one.found.score is not None), Finding(None, 0, []))
        if first.score is None:
            notices.skip("accuracy", "no labelled data was given, so the card was not tried against labels")
        messages = [problem.message for problem in problems]
        tried_on = None if first.score is None else data
        step = session.next(*inspection.next, tried_on, pool=pool if "scan" in inspection.next else None)
        if problems:
            step = session.next(
                "mend that, and check again", "check", *([] if data is None else [data]), reference=reference, pool=pool
            )
        summary: dict[str, Any] = {
            "passed": not problems,
            "problems": [{"kind": problem.kind, "message": problem.message} for problem in problems],
            **inspection.scores(first.score, first.threshold),
            **inspection.summary(),
        }
        return session.finish(
            Check,
            check_report(inspection, checked, messages, session.noticed.not_checked, step),
            summary,
            {},
            problems=tuple(messages),
            layers=tuple(layer["name"] for layer in summary.get("layers", ())),
            accuracy=summary.get("accuracy"),
        )
