import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import subject_for
from torch import nn

import sorespot
from sorespot.core.model import Recipe

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.rand(3, 1, 4, 4, generator=torch.Generator().manual_seed(1))
NET = """
import sys
from pathlib import Path
from torch import nn
{top}
class Net(nn.Module):
    def forward(self, x):
        {inside}
        return x.flatten(1)[:, :2] * helper.GAIN
"""
IMPORTS = {
    "plain": ("helper.py", "import helper", ""),
    "relative": ("helper.py", "from . import helper", ""),
    "package": ("parts/helper.py", "from parts import helper", ""),
    "lazy": ("helper.py", "", "import helper"),
    "own path": ("lib/helper.py", "sys.path.append(str(Path(__file__).parent / 'lib')); import helper", ""),
}


def write(folder, gain, style="plain"):
    file, top, inside = IMPORTS[style]
    Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
    Path(folder, file).write_text(f"GAIN = {gain}\nclass Part: pass")
    Path(folder, "net.py").write_text(NET.format(top=top, inside=inside))
    return f"{folder}/net.py:Net"


def gain_of(subject):
    return round(float(subject.logits(X)[0, 0] / X[0, 0, 0, 0]))


@pytest.mark.parametrize("style", IMPORTS)
def test_each_model_runs_its_own_helper_as_last_edited(style):
    path = sys.path[:]
    subjects = [subject_for(write(folder, gain, style), 4) for folder, gain in (("a", 2), ("b", 3), ("a", 4))]
    assert [gain_of(subject) for subject in subjects] == [2, 3, 4]
    assert sys.path == path and not {"helper", "parts"} & sys.modules.keys()


def test_the_callers_helper_is_neither_used_nor_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "helper", np)
    assert gain_of(subject_for(write("a", 2), 4)) == 2 and sys.modules["helper"] is np


def test_a_helper_on_the_callers_path_can_be_pickled(monkeypatch, request):
    spec = write("a", 2)
    monkeypatch.syspath_prepend(Path("a").resolve())
    request.addfinalizer(lambda: sys.modules.pop("helper"))
    part = sys.modules[subject_for(spec, 4).encoder.module.__module__].helper.Part
    assert pickle.loads(pickle.dumps(part)) is part
    assert [gain_of(subject_for(write(folder, gain), 4)) for folder, gain in (("b", 3), ("a", 4))] == [3, 4]


def dense():
    return nn.Sequential(nn.Flatten(), nn.Sequential(nn.Linear(16, 5), nn.Tanh()), nn.Linear(5, 3))


def loaded():
    Path("dense.py").write_text(
        "from torch import nn\n"
        "net = lambda: nn.Sequential(nn.Flatten(), nn.Sequential(nn.Linear(16, 5), nn.Tanh()), nn.Linear(5, 3))"
    )
    return subject_for("dense.py:net", 4, weights="w.pt")


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "saved",
    [
        lambda state: state | {"criterion.weight": torch.ones(3)},
        lambda state: under("backbone.", state) | {"loss_fn.pos_weight": torch.ones(3)},
        lambda state: {key.replace("1.0.", "1._orig_mod.0."): value for key, value in state.items()},
        lambda state: {"state_dict": state, "settings": {"data": Path("data/train"), "best": np.bool_(True)}},
    ],
)
def test_checkpoints_of_training_scripts(saved, caplog):
    net = dense()
    torch.save(saved(net.state_dict()), "w.pt")
    torch.testing.assert_close(loaded().logits(X), net(X))
    assert not caplog.text


def test_a_checkpoint_written_under_numpy_1():
    net = dense()
    torch.save({"state_dict": net.state_dict(), "best": np.float64(0.9)}, "new.pt")
    with zipfile.ZipFile("new.pt") as new, zipfile.ZipFile("w.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    torch.testing.assert_close(loaded().logits(X), net(X))


def test_weights_that_may_be_another_models_are_not_taken_in_silence(caplog):
    state = dense().state_dict()
    torch.save(under("student.", state) | under("teacher.", {key: 2 * value for key, value in state.items()}), "w.pt")
    with pytest.raises(sorespot.InputError, match="several sets of weights"):
        loaded()
    torch.save(state | {"3.weight": torch.ones(3)}, "w.pt")
    with pytest.raises(sorespot.InputError, match=r"unexpected: 3\.weight"):
        loaded()
    torch.save(under("backbone.", state) | {"head.weight": torch.ones(3)}, "w.pt")
    loaded()
    assert "not head.weight" in caplog.text


def test_the_callers_safe_globals_stay():
    torch.save(dense().state_dict(), "w.pt")
    with torch.serialization.safe_globals([np.dtype]):
        loaded()
        assert np.dtype in torch.serialization.get_safe_globals()


def keras_model(front=lambda layers, x: x):
    import keras

    x = keras.Input((4, 4, 1))
    hidden = keras.layers.Conv2D(2, 3)(front(keras.layers, x))
    return keras.Model(x, keras.layers.Dense(3)(keras.layers.Flatten()(hidden)))


@pytest.mark.parametrize(
    ("front", "scale"),
    [
        (lambda layers, x: layers.Rescaling(1 / 127.5, -1)(x), 255),
        (lambda layers, x: layers.Normalization(mean=120.0, variance=3600.0)(x), 255),
        (lambda layers, x: x / 255, 255),
        (lambda layers, x: layers.Normalization(mean=0.5, variance=0.06)(x), 1),
    ],
)
def test_a_keras_model_gets_the_scale_that_it_undoes(front, scale):
    (model := keras_model(front)).save("m.keras")
    torch.testing.assert_close(Recipe("m.keras").build().logits(X), model(X.permute(0, 2, 3, 1) * scale))


def test_a_stated_scale_wins_with_a_warning(caplog):
    model = keras_model(lambda layers, x: layers.Rescaling(1 / 255)(x))
    assert Recipe(model, {"image": {"scale": 1}}).build().card.image.scale == 1
    assert "scale = 255" in caplog.text


def test_keras_weights_alone():
    keras_model().save_weights("m.weights.h5")
    with pytest.raises(sorespot.InputError, match="weights alone"):
        sorespot.check("m.weights.h5")


def test_h5_is_refused_where_keras_ignores_safe_mode(monkeypatch):
    keras_model().save("m.h5")
    monkeypatch.setattr("keras.__version__", "3.9.2")
    with pytest.raises(sorespot.InputError, match="ignores safe mode"):
        sorespot.check("m.h5")


@pytest.mark.slow
def test_the_keras_backend_setting_is_left_alone():
    keras_model().save("m.keras")
    code = "import os, sorespot; sorespot.check('m.keras'); assert os.environ['KERAS_BACKEND'] == 'jax'"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"KERAS_BACKEND": "jax"}, check=True)


def test_teachable_machines_h5():
    """Keras 2 gave depthwise layers `groups`, and listed a nested model's only input and output."""
    import h5py
    import keras

    def as_keras_2(config):
        if config.get("class_name") == "DepthwiseConv2D":
            config["config"]["groups"] = 1
        return config | {
            k: [config[k]] for k in ("input_layers", "output_layers") if isinstance(config.get(k, [0])[0], str)
        }

    inner = keras.Model(start := keras.Input((4, 4, 1)), keras.layers.DepthwiseConv2D(3)(start))
    body = keras.Sequential([keras.Input((4, 4, 1)), inner, keras.layers.GlobalAveragePooling2D()])
    model = keras.Sequential([keras.Input((4, 4, 1)), body, keras.layers.Dense(3, activation="softmax")])
    model.save("keras_model.h5")
    with h5py.File("keras_model.h5", "r+") as file:
        file.attrs["model_config"] = json.dumps(json.loads(file.attrs["model_config"], object_hook=as_keras_2))
    saved = Path("keras_model.h5").read_bytes()
    assert torch.allclose(Recipe("keras_model.h5").build().logits(X).softmax(1), model(X.movedim(1, 3)), atol=1e-5)
    assert Path("keras_model.h5").read_bytes() == saved
