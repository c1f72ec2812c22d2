import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
from itertools import combinations, pairwise, product
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import fill_in
from PIL import Image
from safetensors.torch import save_file

import sorespot
from sorespot.cli import main
from sorespot.core.runs.options import Common

DOCS = Path(__file__).parents[2] / "docs"


def test_help_does_not_import_torch():
    code = "import sys, sorespot.cli as c; c.main(['--help'], standalone_mode=False); assert 'torch' not in sys.modules"
    assert "select" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", main.commands)
def test_flags_match_the_function_and_are_documented(name):
    flags = {parameter.name for parameter in main.commands[name].params} - {"json", *Common.__annotations__}
    assert flags == set(inspect.signature(getattr(sorespot, name)).parameters) - {"common"}
    reference = (DOCS / "reference/commands.md").read_text("utf-8")
    assert all(option in reference for p in main.commands[name].params for option in p.opts if option.startswith("--"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("select nowhere.toml POOL", "nowhere.toml: No such file"),
        ("select CARD nowhere", "nowhere: no such file"),
        ("select CARD POOL --budget 0.05", "such as 5%"),
        ("select CARD POOL --budget 0.1%", "selects nothing"),
        ("select CARD POOL --method ginni", 'Did you mean "gini"'),
        ("select CARD POOL --method dsa", "--reference"),
        ("select CARD POOL --size 32", "fails on inputs of shape"),
        ("select CARD POOL --classes a,b", "10 classes apart, but 2"),
        ("select CARD POOL --batch-size 0", "at least 1"),
        ("generate CARD POOL --eps 8", "Did you mean 8/255"),
        ("generate CARD POOL --eps 0.001", "less than one step"),
        ("generate CARD POOL --snr 30", "is for audio"),
        ("generate CARD POOL --eps 0.1 --natural", "Give one of them"),
        ("repair CARD POOL --from .", "not a run folder"),
    ],
)
def test_bad_usage_gets_status_2_and_its_cause(digits, cli, tmp_path, arguments, cause):
    names = {"CARD": digits.card, "POOL": digits.folder / "pool.npz"}
    result = cli(*(names.get(word, word) for word in arguments.split()), status=2)
    assert cause in result.stderr and "Traceback" not in result.stderr and not list(tmp_path.iterdir())


def test_json_is_the_summary_and_nothing_else(digits, cli, tmp_path):
    spec = [
        f"{digits.folder}/networks.py:LeNet",
        digits.folder / "images",
        "--weights",
        digits.folder / "weights.safetensors",
    ]
    summary = json.loads(cli("select", *spec, "--method", "nss", "--json").stdout)
    (folder,) = (tmp_path / "sorespot-runs").iterdir()
    assert summary == json.loads((folder / "summary.json").read_text())
    assert (summary["format"], summary["status"], summary["selected"], summary["skipped"]) == (2, "complete", 6, [])


def test_a_scan_goes_on_past_a_step_that_cannot_run(digits):
    result = sorespot.scan(digits.card, digits.pool[0][:10])
    assert set(result.steps) == {"check", "generate"} and "has no labels" in result.not_run["diagnose"]


def run_tutorial(name, cli, label=None):
    """Commands are in `sh` blocks. Before a command reads a table of answers, it is filled in."""
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / name).read_text("utf-8"), re.S)
    commands = [
        shlex.split(line)[1:]
        for line in "".join(blocks).replace("\\\n", "").splitlines()
        if line.startswith("sorespot")
    ]
    for words in commands:
        if "repaired/selection.csv" in words and not Path("repaired/selection.csv").exists():
            continue  # so brief a repair may be rejected, and then asks for no labels
        for flag, value in pairwise(words):
            if flag == "--labels":
                for table in ("selection.csv", "audit.csv") if Path(value).is_dir() else ("",):
                    fill_in(Path(value, table), label)
        if words[0] == "repair":  # too brief to be sure of a measurable gain
            assert re.search(
                r"accuracy: \S+ → ", cli(*words, "--effort", 0.05, "--max-drop", 100, status=(0, 1)).stdout
            )
        else:
            cli(*words, status=(0, 1) if words[0] in ("diff", "evaluate", "diagnose") else 0)
    return len(commands)


@pytest.mark.slow
def test_the_image_tutorial(cli):
    assert run_tutorial("tutorials/digits.md", cli, lambda sample: np.load("demo/pool.npz")["y"][int(sample)]) > 5
    steps = json.loads(Path("demo/summary.json").read_text())["steps"]
    assert steps["diagnose"]["findings"][0]["target"] == "7" and steps["repair"]["after"]["trigger_success"] < 0.1


VOICE_ENCODER = """
import torch

class VoiceEncoder(torch.nn.Linear):
    def __init__(self):
        super().__init__(41, 24, bias=False)

    def forward(self, wave):
        spectrum = torch.fft.rfft(wave.unfold(1, 80, 640)).abs().mean(1)
        return torch.nn.functional.normalize(super().forward(spectrum - spectrum.mean(1, keepdim=True)))
"""


@pytest.mark.slow
def test_the_speaker_tutorial(cli):
    """Each speaker is a chord."""
    Path("voice.py").write_text(VOICE_ENCODER)
    save_file({"weight": torch.randn(24, 41)}, "voice.safetensors")
    rng, times, lines = np.random.default_rng(0), np.arange(25600) / 16000, ["path,label,sex"]
    for speaker, take in product(range(24), range(4)):
        pitches = np.random.default_rng(speaker).uniform(200, 7000, (6, 1)) + rng.normal(0, 50, (6, 1))
        path = Path(f"labelled/{speaker}/{take}.wav" if speaker < 12 else f"field/{speaker}-{take}.wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.sin(2 * np.pi * pitches * times).mean(0) / 3, 16000)
        lines += [f"{path},{speaker},{'FM'[speaker % 2]}"] * (speaker >= 12)
    Path("field.csv").write_text("\n".join(lines))
    pairs = combinations((line.split(",") for line in lines[1:]), 2)
    Path("trials.txt").write_text("".join(f"{int(a[1] == b[1])} {a[0]} {b[0]}\n" for a, b in pairs))

    def answer(trial):
        return "same" if len({clip[:2] for clip in trial.split()}) == 1 else "different"

    assert run_tutorial("tutorials/speakers.md", cli, answer) == 9
    assert 'task = "verification"' in Path("model.toml").read_text()


@pytest.mark.slow
def test_the_photo_tutorial(digits, cli):
    """With digits in the photos' place."""
    Path("net.py").write_text((digits.folder / "networks.py").read_text() + "\nResNet18 = LeNet\n")
    shutil.copy(digits.folder / "weights.safetensors", "net.safetensors")
    save_file(
        {name: (8 * value).round() / 8 for name, value in digits.net.state_dict().items()}, "net-8bit.safetensors"
    )
    shutil.copytree(digits.folder / "images", "labelled")
    Path("field").mkdir()
    for row, image in enumerate(digits.pool[0]):
        Image.fromarray(image).save(f"field/{row:03}.png")
    lines = (f"field/{row:03}.png,{label},{row % 3}\n" for row, label in enumerate(digits.pool[1][:100]))
    Path("field.csv").write_text("".join(["path,label,aisle\n", *lines]))
    assert run_tutorial("tutorials/photos.md", cli, lambda sample: digits.pool[1][int(sample[:3])]) == 10
