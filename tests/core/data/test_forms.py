import hashlib
import io
import shutil
from unicodedata import normalize

import datasets
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from helpers import tensor
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from sorespot import InputError
from sorespot.core.card import validated
from sorespot.core.data import numpy_files, open_data
from sorespot.core.data.answers import read_answers
from sorespot.core.data.classes import Classes
from sorespot.core.medium import medium_of


def png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def npz(folder, x, y, save=np.savez):
    save(folder / "data.npz", x=x, y=y)
    return folder / "data.npz"


def manifest(folder, x, y):
    for row, image in enumerate(x):
        (folder / f"{row}.PNG").write_bytes(png(image))
    (folder / "data.csv").write_text(
        "My digits\n\nPath; Label\n" + "".join(f".\\{r}.PNG; {c}.0\n;\n" for r, c in enumerate(y))
    )
    return folder / "data.csv"


def parquet(folder, x, y):
    table = pyarrow.table({"image": [{"bytes": png(image), "path": None} for image in x], "label": y})
    pyarrow.parquet.write_table(table, folder / "data.parquet", row_group_size=5)
    return folder / "data.parquet"


def shards(folder, x, y):
    (folder / "data").mkdir()
    for number, rows in enumerate(np.split(np.arange(len(x)), [7])):
        parquet(folder, x[rows], y[rows]).rename(folder / "data" / f"test-{number:05}-of-00002.parquet")
    return folder


def hugging_face(folder, x, y):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=list("9876543210")))
    return datasets.Dataset.from_dict({"image": [Image.fromarray(image) for image in x], "label": 9 - y}, features)


FORMS = {
    "npz": npz,
    "compressed": lambda folder, x, y: npz(folder, x, y, np.savez_compressed),
    "fortran": lambda folder, x, y: npz(folder, np.asfortranarray(x), y),
    "channels last, names": lambda folder, x, y: (x[..., None], y.astype(str)),
    "colour": lambda folder, x, y: (x[..., None].repeat(3, 3), y),
    "tensors, one-hot": lambda folder, x, y: {"x": tensor(x), "y": torch.eye(10)[y]},
    "manifest": manifest,
    "parquet": parquet,
    "shards": shards,
    "dataset": lambda folder, x, y: TensorDataset(tensor(x), torch.tensor(y)),
    "shuffled loader": lambda folder, x, y: DataLoader(TensorDataset(tensor(x), torch.tensor(y)), 5, shuffle=True),
    "loader with a sampler": lambda folder, x, y: DataLoader(list(zip(tensor(x), y)), 5, sampler=range(12)),
    "hugging face": hugging_face,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_inputs_and_labels(digits, tmp_path, monkeypatch, form):
    monkeypatch.setattr(numpy_files, "_IN_MEMORY_BYTES", 0)
    x, y = (values[:12] for values in digits.pool)
    source = open_data(FORMS[form](tmp_path, x, y), digits.subject.medium)
    assert torch.equal(torch.cat([batch.x for batch in source.batches(np.arange(12), 5)]), tensor(x))
    assert source.labels(digits.subject.classes).tolist() == y.tolist()
    assert len({source.digest(row) for row in range(12)}) == 12


def test_litter_is_ignored_and_a_broken_file_is_skipped(digits, tmp_path):
    folder = shutil.copytree(digits.folder / "images", tmp_path / "images")
    for name in (".DS_Store", "Thumbs.db", "3/._x.png", "README.md"):
        (folder / name).write_text("litter")
    (folder / "3/broken.png").write_bytes(png(digits.pool[0][0])[:90])
    source = open_data(folder, digits.subject.medium)
    assert (len(source), len(source.read(np.arange(121)).rows)) == (121, 120)
    assert [source.ids[row] for row in source.skipped] == ["3/broken.png"]
    (folder / "3").rename(folder / "three")
    with pytest.raises(InputError, match='"three" is not one of'):
        open_data(folder, digits.subject.medium).labels(digits.subject.classes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"images": np.zeros((2, 28, 28))}, "no array named x"),
        ({"x": np.array([{}, {}])}, "pickled"),
        ({"x": np.zeros((2, 28, 28)), "id": ["a", "a"]}, "more than once"),
        ({"x": np.zeros((2, 28, 28)), "y": [1, 10]}, "row 1: the label 10"),
        ({"x": np.zeros((2, 784))}, "Reshape"),
        ({"x": np.zeros((9000, 28, 28), np.uint8)}, "unpacks to over"),
    ],
)
def test_bad_arrays_name_their_file_and_cause(digits, monkeypatch, content, cause):
    monkeypatch.setattr(numpy_files, "MAX_UNPACKED_BYTES", 10**6)
    np.savez_compressed("bad.npz", **content)
    with pytest.raises(InputError, match=f"bad.npz.*{cause}"):
        source = open_data("bad.npz", digits.subject.medium)
        source.labels(digits.subject.classes)
        source.read(np.arange(2))


def grey(size):
    return medium_of(validated({"image": {"size": size, "channels": 1}}, "card"))


def pixels(source):
    return source.medium.export(source.read(np.arange(len(source))).x)


RAMP = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


def test_shards_of_two_splits_are_not_mixed(tmp_path):
    for split in ("train", "test"):
        parquet(tmp_path, [RAMP], [0]).rename(tmp_path / f"{split}-00000.parquet")
    with pytest.raises(InputError, match=r"several splits \(test, train\)"):
        open_data(tmp_path, grey((4, 6)))


def test_a_cell_that_holds_only_a_path_is_known_by_the_files_content(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"image": [{"bytes": None, "path": "a.png"}]}), "data.parquet")
    seen = []
    for picture in RAMP, RAMP[:2]:
        (tmp_path / "a.png").write_bytes(png(picture))
        source = open_data("data.parquet", grey((4, 6)))
        assert source.digest(0) == open_data("a.png", source.medium).digest(0)
        seen.append(source.fingerprint)
    assert seen[0] != seen[1]
    by_path = "h" + hashlib.sha256(f"{tmp_path.resolve() / 'a.png'!r}\0".encode()).hexdigest()[:11]
    (tmp_path / "labels.csv").write_text(f"id,label,digest\na.png,b,{by_path}")
    assert read_answers("labels.csv", source, Classes("ab")).labels == {0: 1}


@pytest.mark.parametrize(("on_disk", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_listed_file_is_found_in_either_unicode_form(tmp_path, on_disk, listed):
    file, name = tmp_path / normalize(on_disk, "crème/brûlée.png"), normalize(listed, "crème/brûlée.png")
    file.parent.mkdir()
    file.write_bytes(png(RAMP))
    (tmp_path / "data.csv").write_text(f"path\n{name}", "utf-8")
    pyarrow.parquet.write_table(pyarrow.table({"path": [name]}), "paths.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"image": [{"bytes": None, "path": name}]}), "cells.parquet")
    for table in ("data.csv", "paths.parquet", "cells.parquet"):
        source = open_data(table, grey((4, 6)))
        assert (list(source.ids), pixels(source).tolist()) == ([name], [RAMP.tolist()])


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_an_opened_tiff_is_turned_upright(dtype):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP / 255 if dtype == np.float32 else RAMP).astype(dtype)).save("scan.tif", exif=exif)
    with Image.open("scan.tif") as picture:
        assert pixels(open_data([picture], grey((4, 6)))).tolist() == [RAMP.tolist()]


def test_an_opened_picture_that_is_cut_off_is_skipped():
    whole = png(np.random.default_rng(0).integers(0, 256, (40, 60), np.uint8))
    source = open_data([Image.open(io.BytesIO(file)) for file in (whole[:900], whole)], grey((4, 6)))
    assert (source.read(np.arange(2)).rows.tolist(), list(source.skipped)) == ([1], [0])


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_files_share_one_scale(tmp_path, caplog, white):
    pictures = [RAMP, RAMP // 20]
    for name, picture in zip("ab", pictures):
        (tmp_path / f"{name}.png").write_bytes(png((picture / 255 * white).round().astype(np.uint16)))
    assert np.array_equal(pixels(open_data(tmp_path, grey((4, 6)))), pictures)
    assert ("12-bit data" in caplog.text) == (white == 4095)


def test_an_array_of_12_bit_data_is_warned_of(caplog):
    open_data(RAMP[None].astype(np.uint16) * 16, grey((4, 6)))
    assert "almost black" in caplog.text
