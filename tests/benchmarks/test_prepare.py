import gzip
import io
import struct
import subprocess
import sys
import tarfile
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
import soundfile
import torch
from helpers import rows_of

import sorespot

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SPEAKERS = ("george", "jackson", "lucas", "nicolas", "theo", "yweweler")


def write_downloads(folder, x, y):
    """Small files in each maker's format."""
    for name in ("mnist", "fashion"):
        (folder / name).mkdir(parents=True)
        for part, rows in (("train", 240), ("t10k", 20)):
            images = struct.pack(">4i", 2051, rows, 28, 28) + x[:rows].tobytes()
            labels = struct.pack(">2i", 2049, rows) + bytes(y[:rows].tolist())
            (folder / name / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
            (folder / name / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    for part in ("train", "test"):
        np.savetxt(folder / f"zip.{part}.gz", [[7] + [1] * 256, [2] + [-1] * 256], "%.4f")
    red = b"".join(bytes([row % 10]) + b"\xff" * 1024 + b"\0" * 2048 for row in range(20))
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("cifar-10-batches-bin/test_batch.bin")
        member.size = len(red)
        archive.addfile(member, io.BytesIO(red))
    weights = torch.nn.DataParallel(run_path(BENCHMARKS / "support/networks.py")["ResNet20"]()).state_dict()
    torch.save({"state_dict": weights, "best_prec1": 0.0}, folder / "resnet20-12fca82f.th")
    (folder / "recordings").mkdir()
    for pitch, speaker in enumerate(SPEAKERS, 1):
        for digit, take in ((0, 9), (0, 10), (4, 25), (5, 25)):
            wave = 0.3 * np.sin(np.arange(3000) * pitch / 3)
            soundfile.write(folder / "recordings" / f"{digit}_{speaker}_{take}.wav", wave, 8000)


@pytest.mark.slow
def test_the_folder_is_built_from_the_makers_formats(digits, tmp_path):
    x, y = digits.train
    write_downloads(tmp_path / "downloads", x, y)
    subprocess.run(
        [sys.executable, "-m", "benchmarks.support.prepare", Path("downloads").resolve(), Path("built").resolve()],
        check=True,
        cwd=BENCHMARKS.parent,
    )

    data = tmp_path / "built/data"
    assert np.array_equal(np.load(data / "mnist/reference.npz")["x"], x[200:220])
    assert np.array_equal(np.load(data / "fashion/train.npz")["y"], y[:80])
    usps, cifar = np.load(data / "mnist/pool-usps.npz"), np.load(data / "cifar10/pool-clean.npz")
    assert usps["y"].tolist() == [7, 2, 7, 2] and usps["x"].sum((1, 2)).tolist() == [255 * 400, 0] * 2
    assert cifar["y"].tolist() == [6, 7, 8, 9, 0, 1, 2, 3] and (cifar["x"] == [255, 0, 0]).all()
    assert sorted(row["label"] for row in rows_of(data / "speakers/pool-labels.csv")) == sorted(SPEAKERS * 2)
    assert not sorespot.replay("built/subjects/speakers.toml", data / "speakers/reference").failed
    for name in ("mnist-lenet1", "fashion-lenet5", "cifar10-resnet20"):
        pool = data / name.split("-")[0] / "pool-damaged.npz"
        assert len(sorespot.select(f"built/subjects/{name}.toml", pool, method="gini", budget=3).ids) == 3
