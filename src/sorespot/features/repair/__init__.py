"""`repair`: a mended copy of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from torch import nn

from sorespot.core import notices
from sorespot.core.costs import CostOption
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError
from sorespot.core.runs.folder import Run, read_run
from sorespot.core.runs.model_folder import tell_if_tied
from sorespot.core.runs.next_step import word_for
from sorespot.core.runs.options import (
    Common,
    Data,
    Encoders,
    Labels,
    Model,
    Runs,
    encoder_option,
    number,
    paths_among,
    positive,
)
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.session import Session, session_for
from sorespot.features.repair.removal import numbers_in
from sorespot.features.repair.repairer import Repairer
from sorespot.features.repair.report import Repaired
from sorespot.features.repair.request import RepairRequest


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Repair(Result):
    model: nn.Module | None
    """The repaired copy, in eval mode, or None where it was rejected."""
    before: dict[str, float]
    after: dict[str, float]
    to_label: tuple[str, ...]
    """Held-out inputs of the pool whose answer changed, where their labels would decide."""


def _runs(given: Any, with_answers: bool, with_removal: bool) -> tuple[list[Run], list[Run]]:
    """The runs to repair from, and those of them that are steps of a scan.

    A scan's selection counts only with answers, and its concepts only with --remove.
    """
    is_wanted = {"select": with_answers, "generate": True, "diagnose": True, "explain": with_removal}
    steps = [step for step, wanted in is_wanted.items() if wanted]
    runs: list[Run] = []
    of_scans: list[Run] = []
    for folder in dict.fromkeys(saved_folder(run) for run in several(given)):
        run = read_run(folder, "select", "generate", "diagnose", "explain", "scan")
        if run.command == "scan":
            inside = [read_run(folder / step, step) for step in steps if (folder / step).is_dir()]
            runs += inside
            of_scans += inside
        else:
            runs.append(run)
    return runs, of_scans


def _check_sources(session: Session, runs: list[Run], labels: Any, pool: Any, encoder: Any) -> None:
    has_pool = pool is not None or any(run.command == "select" for run in runs)
    if not has_pool and not runs:
        raise InputError("say what to repair: give unlabelled inputs with --pool, or an earlier run with --from.")
    if several(labels) and not has_pool:
        raise InputError("--labels needs the inputs that they answer. Add --pool, or their selection with --from.")
    if several(encoder) and not has_pool:
        notices.skip("--encoder", "it teaches the inputs of a pool, and none was given with --pool")
    if pool is not None and "repair from answers" in session.task.cannot:
        raise InputError(f"--pool: a model for {session.task.name} cannot learn from one. Give a run of generate.")


def _tell_limits(repaired: Repaired) -> None:
    for outcome in repaired.outcomes:
        if outcome.result == "inconclusive":
            notices.skip(outcome.fault, f"too few held-out inputs show this to tell a gain: {outcome.evidence}")
    if repaired.accepted and repaired.cost.caveat:
        notices.skip("cost on clean inputs", repaired.cost.caveat[0].lower() + repaired.cost.caveat[1:])
    if repaired.accepted:
        tell_if_tied(repaired.subject)


def _finish(session: Session, data: Data, repaired: Repaired, options: dict[str, Any]) -> Repair:
    _tell_limits(repaired)
    summary = repaired.summary()
    return session.finish(
        Repair,
        repaired.report(word_for(data, "DATA"), session.next("see where the model is weak", "evaluate", data)),
        summary,
        options,
        repaired.files,
        model=repaired.subject.encoder.module.eval() if repaired.accepted else None,
        before=summary["before"],
        after=summary["after"],
        to_label=repaired.to_label,
    )


def repair(
    model: Model,
    data: Data,
    *,
    pool: Data | None = None,
    encoder: Encoders | None = None,
    from_: Runs | None = None,
    labels: Labels | None = None,
    train: Data | None = None,
    cost: CostOption | None = None,
    remove: int | str | Sequence[int | str] | None = None,
    max_drop: float | str = 2,
    allow_absent: bool = False,
    trust_answers: bool = False,
    cluster: str | None = None,
    effort: float = 1,
    **common: Unpack[Common],
) -> Repair:
    """Train a copy of the model on a pool, or against what earlier runs found, and judge it on held-out inputs.

    A verification model is hardened against its suites' bounds, and judged on speakers that it never trained on.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset
        Clean labelled inputs. A part is held out to judge by.
    pool : path, array, (x, y), dict or dataset, optional
        Inputs from the field, to learn from with or without answers. Its own labels are not read. By default it is
        the pool of the selections in `from_`.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, such as "hf:facebook/dinov2-small", or "auto", which downloads the recommended ones. They
        teach the copy on the pool.
    from_ : path, saved result, or a list of these, optional
        Runs of `select`, `generate`, `diagnose`, `explain` or `scan`.
    labels : path, saved Selection, dict, or a list of these, optional
        Answers for inputs of the pool: tables, Label Studio exports, labelled runs, or dicts from id to class.
    train : path, array, (x, y), dict or dataset, optional
        What the model was trained on. The copy trains on it, and `data` only tunes and judges.
    cost : str, list of str or dict, optional
        Lower the cost of the mistakes, by the input's true class, as in "defect=20" or ``{"defect": 20}``. A mistake on
        any other class costs 1.
    remove : int or list of int, optional
        The numbers of concepts that the copy must ignore, from a run of `explain` in `from_`. It is judged on inputs
        with and without them, evenly weighted, so its accuracy on `data` as it stands may fall.
    max_drop : float or str, default 2
        Reject the copy if clean accuracy falls, or the equal error rate rises, by more points than this. Without
        a pool, it passes only if the held-out inputs rule that out.
    allow_absent : bool, default False
        Repair though some classes have no input to train on. The copy may lose those.
    trust_answers : bool, default False
        Take the answers as right, though the model's scores speak against them.
    cluster : str, optional
        A column of the data's table, such as a scene or a patient. Rows with one value are held out together. By
        default, copies and repeated shots are found.
    effort : float, default 1
        Train this many times as long. Above 1, a large network is also trained below its last stage.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Repair
        The `model`, or None if rejected; and each measure `before` and `after`. It `passed` if measurably better.
        Where labels from the pool are still to prove that, it has the ids `to_label`, and `diff` decides.

    Examples
    --------
    >>> result = sorespot.repair("model.toml", "reference.npz", from_="diagnosis")
    >>> result.after["trigger_success"] < 0.1 < result.before["trigger_success"]
    True
    """
    positive(effort=effort)
    allowed = float(number(str(max_drop).removesuffix("%"), "--max-drop")) / 100
    with session_for("repair", model, data, common, encoder) as session:
        runs, of_scans = _runs(from_, with_answers=bool(several(labels)), with_removal=bool(several(remove)))
        removal = numbers_in(remove, runs)
        _check_sources(session, runs, labels, pool, encoder)
        session.subject.encoder.require("training", "repair")
        session.task.require_options(train=None if train is None else True, cost=cost or None)
        request = RepairRequest(
            session=session,
            data=data,
            runs=runs,
            of_scans=of_scans,
            labels=labels,
            train=train,
            pool=pool,
            cluster=cluster,
            max_drop=allowed,
            allow_absent=allow_absent,
            effort=effort,
            trust_answers=trust_answers,
            cost=cost,
            remove=removal,
        )
        repaired = session.task.part(Repairer).repair(request)
        options = {
            "from": [run.folder for run in runs],
            "labels": paths_among(labels),
            "encoder": encoder_option(encoder),
            "cost": cost,
            "remove": request.remove[1] if request.remove else [],
            "max_drop": max_drop,
            "effort": effort,
            "cluster": cluster,
            "allow_absent": allow_absent,
            "trust_answers": trust_answers,
        }
        return _finish(session, data, repaired, options)
