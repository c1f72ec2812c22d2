import io
import shutil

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
from sorespot.data import numpy_files, open_data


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
