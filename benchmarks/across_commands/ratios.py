"""What each command costs, in the CPU time of a plain loop over the same inputs. Each starts from a cold cache."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.select.photo_speed import PLAIN_LOOP
from benchmarks.support.common import ROOT, kept, main, publish
from sorespot.core.data.tables import csv_bytes

_LOAD = """
import sys, tomllib
from pathlib import Path
from runpy import run_path
import numpy as np, safetensors.torch, torch

file = Path(sys.argv[1])
card = tomllib.loads(file.read_text())
code, name = card["model"].split(":")
net = run_path(file.with_name(code))[name]().eval()
net.load_state_dict(safetensors.torch.load_file(file.with_name(card["weights"])))
torch.set_grad_enabled(False)
"""
_DIGITS_LOOP = f"""{_LOAD}
for part in torch.from_numpy(np.load(sys.argv[2])["x"]).split(256):
    net(part[:, None] / 255)
"""
_VOICES_LOOP = f"""{_LOAD}
import soundfile
files = sorted(Path(sys.argv[2]).rglob("*.ogg"))
for start in range(0, len(files), 32):
    net(torch.from_numpy(np.stack([soundfile.read(path, dtype="float32")[0] for path in files[start : start + 32]])))
"""
_DETECTOR_LOOP = """
import json, sys
from pathlib import Path
import numpy as np, onnxruntime
from PIL import Image

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
net = onnxruntime.InferenceSession(sys.argv[1], options)
for photo in json.loads(Path(sys.argv[2]).read_text())["images"]:
    pixels = np.asarray(Image.open(photo["file_name"]).convert("RGB").resize((352, 352)), np.float32) / 255
    net.run(None, {net.get_inputs()[0].name: pixels.transpose(2, 0, 1)[None]})
"""
_CALL = """
import json, sys, time, sorespot
name, arguments, options = json.loads(sys.argv[1])
function = getattr(sorespot, name)
started = time.process_time()
function(*arguments, quiet=True, **options)
print(time.process_time() - started)
"""
_SEEDS = 10
_GROWTH = 10


@dataclass(frozen=True)
class World:
    """A model with `data`, its labelled inputs, which also serve as the pool."""

    model: Path
    data: Path
    reference: Path
    loop: str
    commands: tuple[str, ...]
    spec: str
    spec_options: dict = field(default_factory=dict)

    def call(self, command):
        """The arguments and the options."""
        if command == "init":
            return [self.spec, self.data], self.spec_options
        if command == "diff":
            return [self.model, self.model, self.data], {}
        if command == "repair":
            return [self.model, self.reference], {"pool": self.data}
        if command == "generate":
            return [self.model, self.data], {"natural": True, "sample": _SEEDS}
        if command in ("select", "estimate", "drift"):
            return [self.model, self.data], {"reference": self.reference}
        return [self.model, self.data], {}


_OF_ANY_TASK = ("init", "check", "evaluate", "diff", "select", "generate", "scan")
_OF_VOICES = (*_OF_ANY_TASK, "estimate", "diagnose", "neurons")
_OF_CLASSIFIERS = (*_OF_VOICES, "drift", "explain", "repair")


def _of_card(card, data, reference, loop, commands):
    keys = tomllib.loads(card.read_text())
    options = {"weights": card.with_name(keys["weights"])}
    if "classes" in keys:
        options["classes"] = ",".join(keys["classes"])
    return World(
        card, data, reference, loop, commands, f"{card.parent}/{keys['model']}", options | keys.get("audio", {})
    )


def _class_folders(labelled, folder):
    for path, label in labelled:
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / path.name).write_bytes(path.read_bytes())
    return folder


def _pool(folder):
    rows = csv.DictReader((folder / "pool-labels.csv").read_text().splitlines())
    return [(folder / row["path"], row["label"]) for row in rows]


def _photos(shared, size, scratch):
    folder = shared / "data/grocery"
    reference = [(path, path.parent.name) for path in sorted((folder / "reference").rglob("*.jpg"))][::3]
    (scratch / "reference.csv").write_bytes(csv_bytes(["path", "label"], reference))
    data = _class_folders(_pool(folder)[:size], scratch / "data")
    return _of_card(
        shared / "subjects/grocery-resnet18.toml", data, scratch / "reference.csv", PLAIN_LOOP, _OF_CLASSIFIERS
    )


def _digits(shared, size, scratch):
    for name, part, count in (("data", "pool-usps", size), ("reference", "reference", 1000)):
        arrays = np.load(shared / f"data/mnist/{part}.npz")
        np.savez(scratch / name, x=arrays["x"][:count], y=arrays["y"][:count])
    card = shared / "subjects/mnist-lenet5.toml"
    return _of_card(card, scratch / "data.npz", scratch / "reference.npz", _DIGITS_LOOP, _OF_CLASSIFIERS)


def _voices(shared, size, scratch):
    folder = shared / "data/voices"
    data = _class_folders(sorted(_pool(folder), key=lambda clip: clip[1])[:size], scratch / "data")
    return _of_card(shared / "subjects/voice-encoder.toml", data, folder / "reference", _VOICES_LOOP, _OF_VOICES)


def _boxes(shared, size, scratch):
    for name, part, count in (("data", "pool", size), ("reference", "reference", 100)):
        whole = json.loads((shared / f"data/coco/{part}.json").read_text())
        photos = [one | {"file_name": str(shared / "data/coco" / one["file_name"])} for one in whole["images"][:count]]
        numbers = {one["id"] for one in photos}
        boxes = [one for one in whole["annotations"] if one["image_id"] in numbers]
        (scratch / f"{name}.json").write_text(json.dumps(whole | {"images": photos, "annotations": boxes}))
    model = shared / "subjects/coco-fastestdet.onnx"
    return World(model, scratch / "data.json", scratch / "reference.json", _DETECTOR_LOOP, _OF_ANY_TASK, str(model))


_WORLDS = {"photos": (_photos, 200), "digits": (_digits, 200), "voices": (_voices, 96), "boxes": (_boxes, 50)}


def _run(*arguments):
    """A process's CPU seconds on one thread, and what it printed."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache, "OMP_NUM_THREADS": "1"}
        command = [sys.executable, *(str(one).replace("{out}", f"{cache}/out") for one in arguments)]
        child = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE)
        printed = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1) and (printed or not status), printed
    return usage.ru_utime + usage.ru_stime, printed


def _by_shell(world, command):
    arguments, options = world.call(command)
    flags = [f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()]
    out = "{out}.toml" if command == "init" else "{out}"
    return _run("-m", "sorespot", command, *arguments, *flags, "--quiet", "--out", out)[0]


def _by_python(world, command):
    return float(_run("-c", _CALL, json.dumps([command, *world.call(command)], default=str))[1])


def _ratios(name, world, measure):
    """The loop's seconds, and each command's over them."""
    loop = kept(f"{name}-loop", lambda: _run("-c", world.loop, world.model, world.data)[0])
    found = {"the loop, in seconds": loop}
    for command in world.commands:
        found[f"`{command}`"] = kept(f"{name}-{command}-{measure.__name__}", lambda: measure(world, command)) / loop  # noqa: B023
    return found


def _table(shared, title, growth, measure):
    columns = {}
    for name, (make, size) in _WORLDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            world = make(shared, size * growth, Path(scratch))
            columns[f"{size * growth:,} {name}"] = _ratios(f"ratio-{name}-{growth}", world, measure)
    rows = [
        [row, *(f"{column[row]:.1f}" if row in column else "" for column in columns.values())]
        for row in next(iter(columns.values()))
    ]
    publish(title, ["", *(head.replace("boxes", "photos, detector") for head in columns)], rows)


def small(shared):
    _table(shared, "ratios-small", 1, _by_shell)


def large(shared):
    _table(shared, "ratios-large", _GROWTH, _by_shell)


def in_python(shared):
    _table(shared, "ratios-python", 1, _by_python)


if __name__ == "__main__":
    main(small, large, in_python)
