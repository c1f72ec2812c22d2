"""Each command, and each of its ways, on one device. As a script, on the pretend GPU."""

import sys
from functools import partial

import numpy as np
import pytest
import torch

import sorespot


def run_all(card, data, device):
    """The model must have a backdoor, so that tracing and unlearning one run too."""

    def run(command, *arguments, **options):
        result = getattr(sorespot, command)(card, *arguments, device=device, quiet=True, **options)
        assert result.summary["options"]["device"].startswith(device)
        return result

    few = tuple(values[:24] for values in data)
    assert not run("check", few).summary["lacks"]
    assert run("evaluate", few, conditions=True, effort=0.002, require="top2>0").passed
    assert run("evaluate", data, train=few, cost="1=2").summary["leaks"] >= len(few[0])
    assert run("drift", data[0][:60, ::-1].copy(), reference=data).drifted
    picks = run("select", few[0], reference=few, budget=4, audit=4, out="picks")
    answers = {sample: str(few[1][int(sample)]) for sample in (*picks.ids, *picks.audit_ids)}
    assert run("estimate", few[0], reference=few, labels=answers, from_=picks).low is not None
    assert len(run("compare", few, reference=few, budgets=2, methods="nss,gini,nns,datis,dsa,mdsa,random").rows) == 7
    for kind in ({}, {"kind": "excitable"}, {"kind": "excitable", "estimator": "sampling"}):
        assert run("neurons", few, limit=1, **kind).rows
    assert len(run("coverage", few, reference=few).coverage) == 6
    assert run("export", few).passed

    generate = partial(run, "generate", few, limit=8, steps=3)
    tests = generate(eps=0.3, out="tests")
    assert len(tests.y) and len(run("replay", tests, out="replay").failed) == len(tests.y)
    assert len(sorespot.replay(card, tests, device="cpu").failed) == len(tests.y)
    for method in ("deepsensor", "coverage", "random", "pgd"):
        assert generate(eps=1, norm="l2", method=method).summary["evaluations"]
    runs = [picks, tests, generate(natural=True, out="natural"), run("diagnose", data, train=data, out="diagnosis")]
    repaired = run("repair", data, from_=runs, labels=answers, pool=few[0], effort=0.001, max_drop=100, out="repair")
    assert run("diff", "repair/model.toml" if repaired.model else card, data).layers
    assert {"fine-tune", "harden", "unlearn"} <= set(repaired.summary["remedies"])


if __name__ == "__main__":
    import pretend_gpu

    with pretend_gpu.Placement(), pytest.raises(AssertionError, match="mixes two devices"):
        torch.ones(2, device=pretend_gpu.DEVICE) + torch.ones(2)
    with pretend_gpu.Placement(), np.load(sys.argv[2]) as saved:
        run_all(sys.argv[1], (saved["x"], saved["y"]), pretend_gpu.DEVICE.type)
