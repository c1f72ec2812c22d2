"""`repair`: a mended copy of the model."""

from dataclasses import dataclass
from typing import Any, Unpack

from torch import nn

from sorespot.core import notices
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError
from sorespot.core.runs.folder import Run, read_run
from sorespot.core.runs.options import (
    Common,
    Data,
    Labels,
    Model,
    Runs,
    number,
    paths_among,
    positive,
    with_common_options,
)
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.session import session_for
from sorespot.features.repair.repairer import Repairer
from sorespot.features.repair.request import RepairRequest


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Repair(Result):
    model: nn.Module | None
    """The repaired copy, in eval mode, or None where it was rejected."""
    before: dict[str, float]
    after: dict[str, float]


def _runs(given: Any, with_answers: bool) -> tuple[list[Run], list[Run]]:
    """All, and those that a scan stands for. Its selection is optional, and counts only once there are answers."""
    steps = ["select"] * with_answers + ["generate", "diagnose"]
    runs: list[Run] = []
    of_scans: list[Run] = []
    for folder in dict.fromkeys(saved_folder(run) for run in several(given)):
        run = read_run(folder, "select", "generate", "diagnose", "scan")
        if run.command == "scan":
            inside = [read_run(folder / step, step) for step in steps if (folder / step).is_dir()]
            runs, of_scans = runs + inside, of_scans + inside
        else:
            runs.append(run)
    return runs, of_scans


@with_common_options
def repair(
    model: Model,
    data: Data,
    *,
    from_: Runs,
    labels: Labels | None = None,
    train: Data | None = None,
    pool: Data | None = None,
    max_drop: float | str = 2,
    allow_absent: bool = False,
    trust_answers: bool = False,
    cluster: str | None = None,
    effort: float = 1,
    **common: Unpack[Common],
) -> Repair:
    """Train a copy of the model with the remedies that earlier runs call for, and judge it on held-out inputs.

    A network of a million weights or more is repaired in stages, from its head down, while tuning data agrees.
    A verification model is hardened against its suites' bounds, and judged on speakers that it never trained on.

    Parameters
    ----------
    data : path, array, (x, y), dict or dataset
        Clean labelled inputs. A part is held out to judge by.
    from_ : path, saved result, or a list of these
        Runs of `select`, `generate`, `diagnose` or `scan`.
    train : path, array, (x, y), dict or dataset, optional
        What the model was trained on. The copy trains on it, and `data` only tunes and judges.
    pool : path, array, (x, y), dict or dataset, optional
        The selection's pool, if it has moved or was in memory.
    max_drop : float or str, default 2
        Reject the copy if clean accuracy falls, or the equal error rate rises, by more points than this. Without
        answers from a pool, it passes only if the held-out inputs rule that out.
    allow_absent : bool, default False
        Repair though some classes have no input to train on. The copy may lose those.
    trust_answers : bool, default False
        Take the answers as right, though the model's scores speak against them.
    cluster : str, optional
        A column of the data's table, such as a scene or a patient. Rows with one value are held out together. By
        default, copies and repeated shots are found.
    effort : float, default 1
        Train this many times as long. Above 1, a large network is also trained below a head that sufficed.

    Returns
    -------
    Repair
        The `model`, or None if rejected; and each measure `before` and `after`. It `passed` if measurably better.

    Examples
    --------
    >>> result = sorespot.repair("model.toml", "reference.npz", from_="diagnosis")
    >>> result.after["trigger_success"] < 0.1 < result.before["trigger_success"]
    True
    """
    positive(effort=effort)
    allowed = float(number(str(max_drop).removesuffix("%"), "--max-drop")) / 100
    with session_for("repair", model, data, common) as session:
        runs, of_scans = _runs(from_, with_answers=bool(labels))
        has_selection = any(run.command == "select" for run in runs)
        if several(labels) and not has_selection:
            raise InputError("--labels needs the selection that they answer. Add its run with --from.")
        session.subject.encoder.require("training", "repair")
        if train is not None:
            session.task.require("--train")
        if pool is not None and not has_selection:
            notices.skip("--pool", "it is the pool of a selection, and no answered selection was given with --from")
        request = RepairRequest(
            session, data, runs, of_scans, labels, train, pool, cluster, allowed, allow_absent, effort, trust_answers
        )
        repaired = session.task.part(Repairer).repair(request)
        for outcome in repaired.outcomes:
            if outcome.result == "inconclusive":
                notices.skip(outcome.fault, f"too few held-out inputs show this to tell a gain: {outcome.evidence}")
        if repaired.accepted and repaired.cost.caveat:
            notices.skip("cost on clean inputs", repaired.cost.caveat[0].lower() + repaired.cost.caveat[1:])
        summary, sources = repaired.summary(), {"from": [run.folder for run in runs], "labels": paths_among(labels)}
        options = {"max_drop": max_drop, "effort": effort, "cluster": cluster}
        return session.finish(
            Repair,
            repaired.report(),
            summary,
            sources | options | {"allow_absent": allow_absent, "trust_answers": trust_answers},
            repaired.files,
            model=repaired.subject.encoder.module.eval() if repaired.accepted else None,
            before=summary["before"],
            after=summary["after"],
        )
