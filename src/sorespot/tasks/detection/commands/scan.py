"""`scan`: every test that applies to a detector, in one report."""

from collections.abc import Callable
from typing import Any

from sorespot.core.runs.options import Common, positive
from sorespot.core.runs.report import InRun
from sorespot.core.runs.result import Result
from sorespot.features.scan import Scan, scanned
from sorespot.tasks.detection.commands.check import check
from sorespot.tasks.detection.commands.evaluate import evaluate
from sorespot.tasks.detection.commands.generate import generate, usual_seeds
from sorespot.tasks.detection.commands.select import select
from sorespot.tasks.detection.session import detector_session


def scan(model: Any, data: Any, common: Common, pool: Any = None, effort: float = 1) -> Scan:
    positive(effort=effort)
    with detector_session("scan", model, common) as session:
        known, field = session.photos(data, "data"), None if pool is None else session.photos(pool, "pool")
        detector, shared = session.detector, Common(seed=session.seed, quiet=common.get("quiet", False))
        calls: dict[str, Callable[[], Result]] = {"check": lambda: check(detector, shared, known, field)}
        calls["evaluate"] = lambda: evaluate(detector, known, shared)
        not_run = {} if field else {"select": "it needs unlabelled photos, given with --pool."}
        if field:
            budget = max(min(500, len(field) // 20), min(10, len(field)))
            calls["select"] = lambda: select(detector, field, shared, budget, known if known.truth else None)
        seeds = max(2, round(effort * usual_seeds(detector) / 2))
        calls["generate"] = lambda: generate(detector, known, shared, natural=True, sample=seeds)
        not_run |= dict.fromkeys(("drift", "estimate", "diagnose"), "it is not available for a detector.")
        step = session.next("record a baseline, to catch regressions in later models", "replay", InRun("generate"))
        return scanned(
            session, calls, not_run, effort, lambda steps: step if getattr(steps.get("generate"), "ids", ()) else None
        )
