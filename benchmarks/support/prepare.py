"""Build the benchmarks' folder of data and trained subjects from the public downloads."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import tomli_w
import torch
from safetensors.torch import save_file

from benchmarks.support import downloads, networks
from benchmarks.support.damage import ordinary_damage
from sorespot.core import randomness
from sorespot.core.card import Card
from sorespot.core.data import open_data
from sorespot.core.data.classes import Classes
from sorespot.core.data.tables import csv_bytes
from sorespot.core.medium import medium_of
from sorespot.core.medium.mutations import mutate
from sorespot.core.model.weights import load_weights

CLASSES = {
    "mnist": "0,1,2,3,4,5,6,7,8,9",
    "fashion": "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot",
    "cifar10": "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck",
    "speakers": "george,jackson,lucas,nicolas,theo,yweweler",
}
GREY = {"image": {"channels": 1, "size": 28}}
COLOUR = {"image": {"channels": 3, "size": 32, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}}
SPEECH = {"audio": {"sample_rate": 8000, "seconds": 1.0}}
IDX_FILES = [f"{part}-{name}-ubyte.gz" for part in ("train", "t10k") for name in ("images-idx3", "labels-idx1")]
NEEDED = [f"{name}/{file}" for name in ("mnist", "fashion") for file in IDX_FILES]
NEEDED += ["zip.train.gz", "zip.test.gz", "cifar-10-binary.tar.gz", "resnet20-12fca82f.th", "recordings"]


def save_data(out, name, part, x, y):
    (out / "data" / name).mkdir(parents=True, exist_ok=True)
    np.savez_compressed(out / "data" / name / f"{part}.npz", x=x, y=y)


def save_pools(out, name, keys, x, y):
    medium = medium_of(Card.model_validate(keys))
    mutants = mutate(medium, medium.from_array(x).x, randomness.keys_of(map(str, range(len(x))), 0), "benchmark pool")
    for kind, pool in {"clean": x, "mutated": medium.export(mutants), "damaged": ordinary_damage(x)}.items():
        save_data(out, name, f"pool-{kind}", pool, y)


def save_subject(out, name, factory, net, keys):
    save_file(net.state_dict(), out / "subjects" / f"{name}.safetensors")
    card = {"model": f"networks.py:{factory.__name__}", "weights": f"{name}.safetensors"}
    card["classes"] = CLASSES[name.split("-")[0]].split(",")
    (out / "subjects" / f"{name}.toml").write_text(tomli_w.dumps(card | keys))


def trained(factory, x, y, epochs, batch):
    torch.manual_seed(0)
    networks.train(net := factory(), x, torch.tensor(y), epochs, batch)
    return net


def grey_images(source, out, name):
    x, y = downloads.idx(source / name, "train")
    twelfth = len(y) // 12  # 5,000
    taught, unseen = slice(10 * twelfth), slice(10 * twelfth, 11 * twelfth)
    save_data(out, name, "train", x[: 4 * twelfth], y[: 4 * twelfth])
    save_data(out, name, "reference", x[unseen], y[unseen])
    save_pools(out, name, GREY, *downloads.idx(source / name, "t10k"))
    for factory in (networks.lenet1, networks.lenet5):
        net = trained(factory, torch.tensor(x[taught, None]) / 255, y[taught], epochs=5, batch=128)
        save_subject(out, f"{name}-{factory.__name__}", factory, net, GREY)


def cifar10(source, out):
    x, y = downloads.cifar10_test(source / "cifar-10-binary.tar.gz")
    tenth = len(y) // 10
    save_data(out, "cifar10", "reference", x[: 3 * tenth], y[: 3 * tenth])
    save_pools(out, "cifar10", COLOUR, x[3 * tenth : 7 * tenth], y[3 * tenth : 7 * tenth])
    load_weights(net := networks.ResNet20(), source / "resnet20-12fca82f.th")
    save_subject(out, "cifar10-resnet20", networks.ResNet20, net, COLOUR)


def speakers(source, out):
    """The model hears only 0 to 4, so that the pool holds words that are new to it."""
    folder, answers = out / "data" / "speakers", []
    # Shuffled, since the order of the pool must not give its speakers away.
    for clip in np.random.default_rng(0).permutation(sorted((source / "recordings").glob("*.wav"))):
        digit, speaker, take = clip.stem.split("_")
        if int(digit) > 4 or int(take) < 10:
            place = folder / "pool" / f"clip{len(answers):04}.wav"
            answers.append([place.name, speaker])
        else:
            place = folder / ("reference" if int(take) < 25 else "train") / speaker / clip.name
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(clip, place)
    (folder / "pool-labels.csv").write_bytes(csv_bytes(["id", "label"], answers))
    clips = open_data(folder / "train", medium_of(Card.model_validate(SPEECH)))
    x, y = clips.read(np.arange(len(clips))).x, clips.labels(Classes(CLASSES["speakers"].split(",")))
    save_subject(out, "speakers", networks.speaker, trained(networks.speaker, x, y, epochs=15, batch=32), SPEECH)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of downloads")
    parser.add_argument("out", type=Path, help="a new folder, to give to make bench as SHARED")
    source, out = vars(parser.parse_args()).values()
    if missing := [name for name in NEEDED if not (source / name).exists()]:
        parser.error(f"{source} lacks {', '.join(missing)}. docs/evidence/benchmarks.md says where to get them.")
    if out.exists():
        parser.error(f"{out} exists already. Name a new folder.")
    (out / "subjects").mkdir(parents=True)
    shutil.copyfile(networks.__file__, out / "subjects" / "networks.py")
    cifar10(source, out)
    speakers(source, out)
    save_data(out, "mnist", "pool-usps", *downloads.usps(source / "zip.train.gz", source / "zip.test.gz"))
    for name in ("mnist", "fashion"):
        grey_images(source, out, name)
    print(f"Next: make bench SHARED={out}")


if __name__ == "__main__":
    main()
