"""CamVid, a small segmenter that the settings were tuned on, and ESPNet, which they were not."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

from benchmarks.segmentation.unet import UNet
from benchmarks.support import common
from benchmarks.support.common import WORK
from sorespot.core.data.tables import csv_bytes

CLASSES = ["sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car", "pedestrian", "cyclist"]
VOID = 11
FOLDER = WORK / "segmentation"
TITLES = {"unet": "our U-Net (tuned on)", "espnet": "ESPNet"}
_SIZE = (176, 240)
_CROP = (112, 160)
_STEPS = 700
_BATCH = 8


def frames(public, part):
    """Each picture with its mask."""
    return [(path, public / "camvid" / f"{part}annot" / path.name) for path in sorted(public.glob(f"camvid/{part}/*"))]


def table_of(pairs, name):
    path = FOLDER / f"{name}.csv"
    FOLDER.mkdir(parents=True, exist_ok=True)
    path.write_bytes(csv_bytes(["id", "path", "mask"], ([Path(one).name, one, mask] for one, mask in pairs)))
    return path


def _train(public, weights):
    def read(path, filtering):
        return np.asarray(Image.open(path).resize(_SIZE[::-1], filtering))

    pairs = frames(public, "train")
    x = torch.from_numpy(np.stack([read(path, Image.BILINEAR) for path, _ in pairs])).permute(0, 3, 1, 2)
    y = torch.from_numpy(np.stack([read(mask, Image.NEAREST) for _, mask in pairs])).long()
    rarity = torch.bincount(y.flatten())[:VOID].float() ** -0.3
    torch.manual_seed(0)
    net = UNet(VOID)
    optimiser = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=_STEPS)
    for step in range(_STEPS):
        top, left = (int(torch.randint(whole - part + 1, ())) for whole, part in zip(_SIZE, _CROP))
        rows = torch.randint(len(x), (_BATCH,))
        crop, truth = (one[rows][..., top : top + _CROP[0], left : left + _CROP[1]] for one in (x, y))
        crop = crop / 255 * torch.empty(_BATCH, 1, 1, 1).uniform_(0.7, 1.3)
        if step % 2:
            crop, truth = crop.flip(-1), truth.flip(-1)
        logits = net((crop - 0.5) / 0.5)
        loss = F.cross_entropy(logits, truth[:, ::2, ::2], rarity, ignore_index=VOID)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    save_file({name: value.contiguous() for name, value in net.state_dict().items()}, weights)


def card_of(public, name):
    FOLDER.mkdir(parents=True, exist_ok=True)
    if name == "unet":
        if not (weights := FOLDER / "unet.safetensors").exists():
            _train(public, weights)
        keys = f'model = "{Path(__file__).with_name("unet.py")}:UNet"\narguments = {{classes = {VOID}}}'
        keys += f"\nclasses = {CLASSES}\nimage = {{size = {list(_SIZE)}, mean = 0.5, std = 0.5}}"
    else:
        weights = public / "ESPNet/pretrained/decoder/espnet_p_2_q_8_camvid.pth"
        keys = f'model = "{public}/ESPNet/train/Model.py:ESPNet"\narguments = {{classes = 12, p = 2, q = 8}}'
        keys += f"\nclasses = {[*CLASSES, 'void']}"
        std = [255 * value for value in (72.2, 72.8, 70.0)]
        keys += f'\nimage = {{channel_order = "bgr", scale = 255, mean = [109.8, 107.8, 104.4], std = {std}}}'
    (card := FOLDER / f"{name}.toml").write_text(
        f'task = "segmentation"\nignore = {VOID}\nweights = "{weights}"\n{keys}'
    )
    return card


main = partial(common.main, folder="public", holding="camvid/ and ESPNet/")
