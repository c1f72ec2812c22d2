"""Repairs of photo models for a pool, scored on photos of the field that no step saw."""

import tempfile
import time
from pathlib import Path

import sorespot


def repaired(field, picks=0, with_train=False, encoders=None, answer=None, pool=None):
    """With `picks` answers from `select`. Where it asks for proof, it gets the labels, and `diff` decides.

    `answer` stands in for the true answers, and `pool` for the pool's rows. A rejected repair changes nothing.
    """
    net, data = field.net, field.labelled("data")
    unlabelled = field.unlabelled(field.rows["pool"] if pool is None else pool)
    encoders = field.encoders(with_train) if encoders is None else encoders
    answer = answer or field.answers
    given = {"pool": unlabelled, "encoder": encoders, "train": field.labelled("train") if with_train else None}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        picked = ()
        if picks:
            asked = {"budget": picks, "reference": data, "encoder": encoders, "out": folder / "round"}
            picked = sorespot.select(net, unlabelled, **asked, **field.options).ids
            given |= {"from_": folder / "round", "labels": answer(picked)}
        started = time.process_time()
        result = sorespot.repair(net, data, out=folder / "new", **given, **field.options)
        seconds = time.process_time() - started
        passed, verdict = result.passed, ""
        if result.to_label:
            proof = {"from_": result, "labels": answer(result.to_label), "effort": 0.01}
            decided = sorespot.diff(net, result.model, unlabelled, **proof, **field.options)
            passed, verdict = decided.passed, str(decided)
    return {
        "before": field.accuracy(net),
        "after": field.accuracy(result.model or net),
        "status": result.summary["status"],
        "passed": passed,
        "proof": len(result.to_label),
        "seconds": seconds,
        "picked": list(picked),
        "report": f"{result}\n{verdict}",
    }
