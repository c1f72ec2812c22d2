"""A model's folder loads after it is moved and the original code is gone, or else the user is told."""

import importlib
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from sorespot.core import notices
from sorespot.core.model import Recipe
from sorespot.core.runs.folder import write_folder
from sorespot.core.runs.model_folder import model_files, tell_if_tied

IMAGE = {"image": {"channels": 1, "size": 4}}
USUAL = {"model.toml", "model.safetensors", "trained-on.txt"}
BLOCK = """from torch import nn

class Block(nn.Linear):
    def __init__(self, gain=2.0):
        super().__init__(16, 3)
        self.gain = gain

    def forward(self, x):
        return self.gain * super().forward(x.flatten(1))
"""


def project(files):
    for name, text in files.items():
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text(text)
    save_file(nn.Linear(16, 3).state_dict(), "project/old.safetensors")


def built(spec, **keys):
    return Recipe(spec, IMAGE | {"weights": "project/old.safetensors"} | keys, "cpu", folder=Path.cwd()).build()


def outputs(subject):
    return subject.encoder.outputs(subject.medium.probes(4))


def saved(subject, folder="saved"):
    """Changes the weights as a repair would. Gives the files' names, and what the user is told."""
    with torch.no_grad():
        for parameter in subject.encoder.module.parameters():
            parameter.mul_(1.1)
    with notices.listening(quiet=True) as noticed:
        tell_if_tied(subject)
    files = dict(model_files(subject, {"abc"}))
    write_folder(Path(folder), files.items())
    return set(files), " ".join(noticed.not_checked.values())


def moved(subject, folder="saved"):
    """The folder's model, loaded elsewhere once the project is gone. It must answer as the subject does."""
    expected = outputs(subject)
    shutil.rmtree("project", ignore_errors=True)
    place = Path(shutil.move(folder, f"elsewhere/{folder}"))
    assert str(Path.cwd()) not in (place / "model.toml").read_text()
    loaded = Recipe(place, device="cpu").build()
    torch.testing.assert_close(outputs(loaded), expected)
    assert Path(loaded.trained_on).read_text() == "abc\n"
    return loaded


def test_only_the_imported_code_is_copied_and_a_second_repair_copies_it_again():
    net = """from parts.block import Block
from . import gains

def net():
    return Block(gains.GAIN)

def later():
    import lazy

if __name__ == "__main__":
    import passwords
"""
    needed = {"net.py": net, "parts/__init__.py": "", "parts/block.py": BLOCK, "gains.py": "GAIN = 3", "lazy.py": ""}
    project(needed | {"passwords.py": "", "parts/other.py": "", "train.py": "", ".env": "", "parts/data.csv": ""})
    subject = built("project/net.py:net")
    expected = (USUAL | {f"code/{name}" for name in needed}, "")
    assert saved(subject) == expected
    again = moved(subject)
    assert saved(again, "second") == expected
    shutil.rmtree("elsewhere")
    moved(again, "second")


def test_a_computed_import_brings_no_neighbours():
    net = "import importlib\n\ndef net():\n    return importlib.import_module('blo' + 'ck').Block()"
    project({"net.py": net, "block.py": BLOCK, "passwords.py": ""})
    subject = built("project/net.py:net")
    assert saved(subject) == (USUAL | {"code/net.py", "code/block.py"}, "")
    moved(subject)


def test_code_from_a_folder_that_the_factory_puts_on_the_path():
    net = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parents[1]))\nfrom above import Block"
    project({"models/net.py": net, "above.py": BLOCK})
    subject = built("project/models/net.py:Block")
    assert saved(subject) == (USUAL | {"code/net.py", "code/above.py"}, "")
    moved(subject)


def test_a_module_of_the_users_own_package():
    card = 'model = "zoo.net:Block"\nweights = "old.safetensors"\nimage = {channels = 1, size = 4}'
    project({"zoo/__init__.py": "", "zoo/net.py": "from zoo.block import Block", "zoo/block.py": BLOCK, "m.toml": card})
    subject = built("project/m.toml")
    assert saved(subject)[1] == ""
    moved(subject)


def test_a_module_in_memory_whose_class_has_a_file(monkeypatch):
    project({"own_block.py": BLOCK})
    monkeypatch.syspath_prepend("project")
    subject = Recipe(importlib.import_module("own_block").Block(), IMAGE, "cpu").build()
    assert saved(subject) == (USUAL | {"code/own_block.py"}, "")
    del sys.modules["own_block"]
    moved(subject)


@pytest.mark.parametrize(
    ("gain", "told"),
    [
        ("float(Path(__file__).with_name('gain.txt').read_text())", "does not load"),
        ("float(Path('project/gain.txt').read_text())", "does not load"),
        ("5.0 if Path(__file__).with_name('gain.txt').exists() else 1.0", "gives other outputs"),
        ("float(Path(os.environ['OWN_PROJECT'], 'gain.txt').read_text())", "gain.txt, which is not copied"),
    ],
)
def test_a_factory_that_reads_a_file_still_loads_here_and_is_told(gain, told, monkeypatch):
    monkeypatch.setenv("OWN_PROJECT", str(Path("project").absolute()))
    project({"net.py": f"import os\nfrom pathlib import Path\n{BLOCK}\nnet = lambda: Block({gain})", "gain.txt": "5"})
    subject = built("project/net.py:net")
    names, said = saved(subject)
    assert told in said
    assert not any("gain" in name for name in names)
    torch.testing.assert_close(outputs(Recipe("saved", device="cpu").build()), outputs(subject))


def test_a_path_among_the_arguments_is_told():
    project({"net.py": f"{BLOCK}\nnet = lambda table: Block()", "table.bin": ""})
    subject = built("project/net.py:net", arguments={"table": str(Path("project/table.bin").absolute())})
    assert "table.bin, which is not copied" in saved(subject)[1]


def test_a_class_that_no_card_can_build_is_told():
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    assert "does not load" in saved(Recipe(network, IMAGE, "cpu").build())[1]
    network.__class__ = type("Net", (nn.Sequential,), {"__module__": "__main__"})
    assert "notebook" in saved(Recipe(network, IMAGE, "cpu").build(), "other")[1]
    assert tomllib.loads(Path("other/model.toml").read_text())["model"] == "__main__:Net"


def test_an_installed_librarys_factory_stays_as_it_is():
    keys = {"arguments": {"in_channels": 1, "out_channels": 3, "kernel_size": 4}}
    subject = Recipe("torch.nn:Conv2d", IMAGE | keys, "cpu").build()
    assert saved(subject) == (USUAL, "")
    assert moved(subject).card.model == "torch.nn:Conv2d"


def test_a_model_in_one_file_is_copied():
    project({"notes.txt": ""})
    torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(16, 3))).save("project/net.pt")
    subject = Recipe("project/net.pt", IMAGE, "cpu").build()
    assert saved(subject) == (USUAL | {"base/net.pt"}, "")
    moved(subject)


def test_a_hugging_face_folder_gives_its_configs_and_no_second_set_of_weights():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_labels=3, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained("project")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained("project")
    Path("project/training_args.bin").write_text("")
    subject = Recipe("project", device="cpu").build()
    expected = (USUAL | {"config.json", "preprocessor_config.json"}, "")
    assert saved(subject) == expected
    again = moved(subject)
    assert saved(again, "second") == expected
    moved(again, "second")
