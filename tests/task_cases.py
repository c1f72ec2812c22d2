"""A small model and its data for each task, and a call of each command."""

from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import save_file

import sorespot

NET = """from torch import nn

def net(width):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, width))
"""
GROUP = np.arange(240) // 4 % 30
EXAMPLES = {
    "classification": (GROUP % 3, np.eye(3)[GROUP % 3] * 6),
    "multi-label": (TAGS := GROUP[:, None] >> np.arange(3) & 1, TAGS * 6 - 3),
    "verification": (GROUP, np.eye(30)[GROUP]),
    "grading": (GROUP % 3, GROUP[:, None] % 3),
}
"""For each task: the labels of 240 inputs, and the outputs that a perfect model would give."""


def case_of(task, folder):
    (y, outputs), rng = EXAMPLES[task], np.random.default_rng(0)
    x = (128 + 30 * rng.normal(size=(30, 8, 8))[GROUP] + 22 * rng.normal(size=(240, 8, 8))).clip(0, 255).astype("uint8")
    inner = torch.linalg.qr(torch.tensor(rng.normal(size=(64, 64)), dtype=torch.float32)).Q.contiguous()
    hidden = ((torch.tensor(x).flatten(1) / 255 - 0.5) @ inner.T).tanh().numpy()
    fit = torch.tensor(np.linalg.lstsq(np.c_[hidden, np.ones(240)], outputs, rcond=None)[0]).float()
    weights = {"1.weight": inner, "1.bias": -inner.sum(1) / 2, "3.weight": fit[:-1].T.contiguous(), "3.bias": fit[-1]}
    save_file(weights, folder / "old.safetensors")
    save_file(weights | {"3.weight": weights["3.weight"].flip(1)}, folder / "broken.safetensors")
    (folder / "net.py").write_text(NET)
    keys = f'task = "{task}"\narguments = {{width = {outputs.shape[1]}}}\nimage = {{channels = 1, size = 8}}'
    keys += "\nthreshold = 0.5" * (task == "verification")
    (folder / "model.toml").write_text(f'model = "net.py:net"\nweights = "old.safetensors"\n{keys}')
    return SimpleNamespace(name=task, folder=folder, card=folder / "model.toml", data=(x, y), width=len(fit.T))


def audited(case):
    picks = sorespot.select(case.card, case.data, budget=5, audit=20, method="margin", out="picks")
    everything = sorespot.select(case.card, case.data, budget="100%", method="margin")
    answers = dict(zip(everything.ids, everything.predicted))
    return {"from_": picks, "labels": {sample: answers[sample] for sample in picks.audit_ids}}


def suite(case):
    return sorespot.generate(case.card, case.data, eps=0.2, limit=6, steps=5, out="suite")


def init(case):
    keys = {"weights": case.folder / "old.safetensors", "arguments": {"width": case.width}, "task": case.name}
    return sorespot.init(f"{case.folder}/net.py:net", case.data, **keys)


# How each command is called, and what must hold of its result.
CALLS = {
    "init": (init, lambda result, case: result.summary["task"] == case.name),
    "check": (lambda case: {}, lambda result, case: result.passed),
    "evaluate": (lambda case: {"require": "accuracy>=0.7"}, lambda result, case: result.low < result.accuracy <= 1),
    "select": (lambda case: {"budget": 7, "reference": case.data}, lambda result, case: len(set(result.ids)) == 7),
    "drift": (lambda case: {"reference": case.data}, lambda result, case: not result.drifted and result.ids),
    "estimate": (audited, lambda result, case: result.low < result.high and result.accuracy > 0.7),
    "compare": (lambda case: {"methods": "margin,nss", "budgets": 9}, lambda result, case: len(result.rows) == 2),
    "generate": (lambda case: {"eps": 0.2, "limit": 6, "steps": 5}, lambda result, case: len(result.ids) > 0),
    "neurons": (lambda case: {"kind": "excitable", "limit": 4}, lambda result, case: len(result.rows) == 64),
    "coverage": (lambda case: {"reference": case.data}, lambda result, case: result.coverage["nbc"] == 0),
    "explain": (lambda case: {}, lambda result, case: "patterns" in result.summary["not_checked"]),
    "diagnose": (lambda case: {"effort": 1e-6}, lambda result, case: result.summary["checked"]),
    "repair": (
        lambda case: {"from_": suite(case), "effort": 0.005, "max_drop": 100},
        lambda result, case: "robust_accuracy" in result.after,
    ),
    "export": (lambda case: {}, lambda result, case: result.passed and result.checked == 240),
    "scan": (lambda case: {"effort": 1e-6}, lambda result, case: "evaluate" in result.steps),
}
