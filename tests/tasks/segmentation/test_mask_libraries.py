"""Real models of torchvision and segmentation-models-pytorch, by their names and a file of weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from scenes import Scene

import sorespot

LIBRARIES = [
    ("torchvision.models.segmentation", "lraspp_mobilenet_v3_large", {"num_classes": 3}, "weights_backbone"),
    ("segmentation_models_pytorch", "FPN", {"encoder_name": "resnet18", "classes": 3}, "encoder_weights"),
]


@pytest.mark.parametrize(("library", "name", "arguments", "download"), LIBRARIES)
def test_a_librarys_model_gives_its_own_masks(library, name, arguments, download):
    """FPN takes only sides that are multiples of 32."""
    torch.manual_seed(0)
    net = getattr(pytest.importorskip(library), name)(**arguments, **{download: None})
    scene = Scene.drawn(4)
    x = torch.tensor(scene.pictures).movedim(3, 1) / 255
    x = F.pad(x, (0, 8, 0, 24), mode="replicate") if name == "FPN" else x
    for part in net.modules():
        part.momentum = 1  # its batch norms learn these pictures at once, so that it says more than one class
    with torch.no_grad():
        net(x)
        scores = net.eval()(x)
    masks = (scores if name == "FPN" else scores["out"])[..., :40, :56].argmax(1).byte().numpy()
    assert len(np.unique(masks)) > 1
    save_file(net.state_dict(), "net.safetensors")
    data = scene.saved("data", masks)
    named = sorespot.evaluate(f"{library}:{name}", data, weights="net.safetensors", arguments=arguments)
    assert named.value == sorespot.evaluate(net, data).value > 0.99
