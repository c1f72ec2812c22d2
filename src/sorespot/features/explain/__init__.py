"""`explain`: what a model decides each class by."""

from dataclasses import dataclass
from typing import Unpack

from sorespot.core.runs.options import Common, Data, Encoders, Model, encoder_option
from sorespot.core.runs.report import InRun
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import session_for
from sorespot.features.explain.account import Account, ConceptRow
from sorespot.features.explain.files import concept_files
from sorespot.features.explain.inquiry import Inquiry
from sorespot.features.explain.report import Steps, explanation_report


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Explanation(Result):
    concepts: tuple[ConceptRow, ...]
    """The classes that matter most come first, and a class's concepts by their share."""


def explain(
    model: Model, data: Data, *, train: Data | None = None, encoder: Encoders | None = None, **common: Unpack[Common]
) -> Explanation:
    """Find the few concepts that the model decides each class by, and say which of them may be shortcuts.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset
        A few hundred labelled inputs, like those that the model was trained on.
    train : path, array, (x, y), dict or dataset, optional
        What the model was trained on. Concepts are sought in it too.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, or "auto", which downloads the recommended ones. They give a second opinion on each
        concept, and one that reads texts names them.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Explanation
        `concepts`, each with `number`, `label`, `share`, `name`, `carriers`, `suspect` and the `doubts` behind that.
        The table "concept-members" says which inputs carry each.

    Examples
    --------
    >>> result = sorespot.explain("model.toml", "reference.npz")
    >>> [concept.number for concept in result.concepts if concept.suspect]
    []
    """
    with session_for("explain", model, data, common, encoder) as session:
        parts = [session.labelled(data, "data")]
        if train is not None:
            parts.append(session.labelled(train, "train"))
        inquiry = Inquiry.of(session.runner, parts, session.encoders)
        account = Account.of(inquiry)
        suspects = [row.number for row in account.rows if row.suspect]
        can_repair = session.subject.encoder.can("training")
        steps = Steps(
            removal=session.next("remove them", "repair", data, from_=InRun(), train=train) if can_repair else None,
            otherwise=session.next("see where it is weak", "evaluate", data),
        )
        summary = {
            "concepts": [row.summary() for row in account.rows],
            "suspects": suspects,
            "classes": len(account.labels),
            "inputs": len(inquiry.survey),
            "layer": inquiry.discovery.stage.name if inquiry.discovery else None,
        }
        return session.finish(
            Explanation,
            explanation_report(account, steps),
            summary,
            {"encoder": encoder_option(encoder)},
            lambda: concept_files(account),
            concepts=tuple(account.rows),
        )
