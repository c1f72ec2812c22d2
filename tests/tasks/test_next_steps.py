"""Every report ends in one command. Here it is run as it was printed, after any labelling that it asks for."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from blocks import Blocks, export, written
from helpers import fill_in
from PIL import Image, ImageOps
from scenes import CLASSES, Scene, model_file
from task_cases import EXAMPLES, case_of

from sorespot.core.task import any_task_named

TASKS = ["classification", "multi-label", "verification", "detection", "segmentation"]
COMMANDS = {
    "check": "MODEL DATA",
    "evaluate": "MODEL DATA",
    "select": "MODEL DATA --budget 5 --reference DATA",
    "select, with an audit": "MODEL DATA --budget 5 --audit 20",
    "estimate": "MODEL DATA --reference DATA",
    "compare": "MODEL DATA --methods margin --budgets 9",
    "drift": "MODEL DATA --reference DATA",
    "explain": "MODEL DATA",
    "generate": "MODEL DATA --natural --limit 4",
    "replay": "MODEL DATA",
    "diff": "MODEL MODEL DATA",
    "diff, to a worse model": "MODEL BROKEN DATA",
    "neurons": "MODEL DATA --limit 20",
    "diagnose": "MODEL DATA --effort 1e-6",
    "repair": "MODEL DATA --from suite --effort 0.005 --max-drop 100",
    "scan": "MODEL DATA --effort 0.01",
    "scan, with a pool": "MODEL DATA --pool POOL --effort 0.01",
    "scan, where check fails": "MODEL DATA --pool DATA --effort 0.01",
}


def cases():
    for task in TASKS:
        for name, usage in COMMANDS.items():
            refused = any_task_named(task).cannot.keys() & {name.partition(",")[0], *usage.split()}
            if not refused and not (task not in EXAMPLES and "BROKEN" in usage):
                is_quick = task == "classification" and name in ("evaluate", "diff", "select, with an audit")
                yield pytest.param(task, name, marks=() if is_quick else pytest.mark.slow)


def project_of(task, folder):
    """In a folder with a space in its name. The model needs a flag, which each next step must repeat."""
    folder.mkdir()
    if task == "detection":
        labels = written(folder / "labels.json", Blocks.drawn(folder).coco())
        (folder / "pool").mkdir()
        for photo in list(folder.rglob("*.png"))[:12]:
            ImageOps.flip(Image.open(photo)).save(folder / "pool" / photo.name)
        return {"MODEL": export(folder / "blocks.onnx"), "DATA": labels, "POOL": folder / "pool"}, []
    if task == "segmentation":
        Scene.drawn(12, seed=1).saved(folder / "pool")
        files = {"MODEL": model_file(folder), "DATA": Scene.drawn().saved(folder / "data"), "POOL": folder / "pool"}
        return files, ["--task", task, "--classes", ",".join(CLASSES)]
    case = case_of(task, folder)
    case.card.write_text(case.card.read_text().replace('weights = "old.safetensors"\n', ""))
    np.savez(folder / "data.npz", x=case.data[0], y=case.data[1])
    files = {"MODEL": case.card, "DATA": folder / "data.npz", "BROKEN": folder / "broken.safetensors"}
    np.savez(
        folder / "pool.npz", x=case.data[0] ^ np.random.default_rng(0).integers(16, size=(240, 8, 8), dtype="uint8")
    )
    return files | {"POOL": folder / "pool.npz"}, ["--weights", folder / "old.safetensors"]


def answer(task):
    for tasks in Path("run").rglob("selection-tasks.json") if task == "detection" else ():
        done = [one | {"annotations": one["predictions"]} for one in json.loads(tasks.read_text())]
        tasks.with_name("export.json").write_text(json.dumps(done))
    for archive in Path("run").rglob("prelabels.zip"):
        shutil.unpack_archive(archive, archive.with_name("export"))
    for table in [*Path("run").rglob("selection.csv"), *Path("run").rglob("audit.csv")]:
        if task == "verification":
            fill_in(table, lambda _: "different")
        elif task == "classification":
            fill_in(table, lambda sample: str(EXAMPLES[task][0][int(sample)]))
        elif task == "multi-label":
            fill_in(table, lambda sample: ";".join(map(str, np.flatnonzero(EXAMPLES[task][0][int(sample)]))) or "_none")


@pytest.mark.parametrize(("task", "name"), list(cases()))
def test_the_next_step_runs_as_printed(cli, task, name):
    files, flags = project_of(task, Path("my project"))
    if name == "repair":
        cli("generate", files["MODEL"], files["DATA"], *flags, "--eps", 0.2, "--limit", 6, "--out", "suite")
    words = [files.get(word, word) for word in COMMANDS[name].split()]
    *_, purpose, step = cli(name.partition(",")[0], *words, *flags, "--out", "run", status=(0, 1)).stdout.splitlines()
    assert purpose.startswith("Next: ")
    answer(task)
    cli(*shlex.split(step)[1:], "--out", "next", status=(0, 1))
    assert Path("next/report.html").exists()
