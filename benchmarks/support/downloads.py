"""The public data sets, read in the formats that their makers publish. Each gives uint8 images and their classes."""

import gzip
import tarfile

import numpy as np
from PIL import Image


def idx(folder, part):
    """MNIST or Fashion-MNIST. `part` is "train" or "t10k"."""
    images, labels = (folder / f"{part}-{name}-ubyte.gz" for name in ("images-idx3", "labels-idx1"))
    x = np.frombuffer(gzip.decompress(images.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28)
    return x, np.frombuffer(gzip.decompress(labels.read_bytes()), np.uint8, offset=8).astype(np.int64)


def cifar10_test(archive):
    with tarfile.open(archive) as members:
        content = members.extractfile("cifar-10-batches-bin/test_batch.bin").read()
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0].astype(np.int64)


def usps(*tables):
    """Each line is a digit and 16×16 values from -1 to 1. They are scaled to the 20×20 box of an MNIST digit."""
    lines = np.concatenate([np.loadtxt(table) for table in tables])
    small = ((lines[:, 1:] + 1) * 127.5).round().astype(np.uint8).reshape(-1, 16, 16)
    boxes = np.stack([Image.fromarray(digit).resize((20, 20), Image.Resampling.BILINEAR) for digit in small])
    return np.pad(boxes, ((0, 0), (4, 4), (4, 4))), lines[:, 0].astype(np.int64)
