"""Tables, folders and labels as public data sets and pandas have them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import rows_of
from PIL import Image
from scripted import numbered, saying, tagging
from sklearn.metrics import average_precision_score, precision_score, recall_score

import sorespot
from sorespot.core.model import Recipe

Y = np.arange(12) % 3
SAID = np.where(np.arange(12) < 3, 3, Y)


def saved(folder="images", size=12, name="img_{}.png"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [f"{folder}/{name.format(row)}" for row in range(size)]
    for path, image in zip(paths, numbered(size)):
        Image.fromarray(image).save(path)
    return paths


@pytest.mark.parametrize("heading", ["image_id", "Image Name", "id"])
@pytest.mark.parametrize("suffix", ["", ".png"])
def test_a_table_may_name_files_without_their_folder_or_suffix(heading, suffix):
    saved("train_images")
    pd.DataFrame({heading: [f"img_{row}{suffix}" for row in range(12)], "label": Y}).to_csv("t.csv", index=False)
    assert sorespot.evaluate(saying(SAID), "t.csv").accuracy == 0.75
    assert sorespot.evaluate(saying(SAID), ".", labels="t.csv").accuracy == 0.75
    saved("test_images")
    for data, labels in (("t.csv", None), (".", "t.csv")):
        with pytest.raises(sorespot.InputError, match=r"could be .?test_images/img_0"):
            sorespot.evaluate(saying(SAID), data, labels=labels)


def test_a_frame_is_data_and_a_series_is_labels():
    frame = pd.DataFrame({"Path": saved(), "label": Y, "site": ["a", "b", None] * 4}, index=np.arange(12)[::-1])
    for data in (frame, frame.drop(columns="Path").assign(x=list(numbered(12)))):
        result = sorespot.evaluate(saying(SAID), data, by="site", out="run", overwrite=True)
        assert result.accuracy == 0.75 and {row["value"] for row in rows_of("run/groups.csv")} == {"a", "b", ""}
    by_name = frame.set_index(frame.Path.str.removeprefix("images/").rename("id"))
    for labels in (by_name.label, by_name[["label"]], by_name.label.where(np.arange(12) % 4 > 0)):
        right = (SAID == Y)[np.ravel(labels.notna())].mean()
        assert sorespot.evaluate(saying(SAID), "images", labels=labels).accuracy == right
    assert sorespot.evaluate(saying(SAID).encoder.module, frame, card={"output": "logits"}).accuracy == 0.75
    with pytest.raises(sorespot.InputError, match="its columns are id, label"):
        sorespot.evaluate(saying(SAID), frame[["label"]])


def test_a_root_of_splits_is_named_as_such():
    for split in ("train", "val"):
        saved(f"root/{split}/1")
    for model in (
        saying(SAID),
        Recipe(saying(SAID).encoder.module, {"image": {"size": 8, "channels": 1}, "task": "verification"}).build(),
    ):
        with pytest.raises(sorespot.InputError, match=r"\(train, val\) are parts of a data set.*root.val"):
            sorespot.evaluate(model, "root")


def test_every_file_is_read_or_counted():
    first, second, third = map(Image.fromarray, numbered(3))
    Path("all/0").mkdir(parents=True)
    first.save("all/0/a.jp2")
    second.save("all/0/b.mpo", save_all=True, append_images=[third], quality=100)
    for name in ("c.dng", "d.mp4", "notes.txt", ".hidden"):
        Path("all/0", name).touch()
    summary = sorespot.evaluate(saying([0] * 3), "all").summary
    assert summary["inputs"] == 2 and not summary["skipped"]
    assert "2 files" in summary["not_checked"]["other files in all"] and "0/c.dng" in str(summary["not_checked"])


NAMES = ["haze", "hot dog", "road"]
TRUTH = np.random.default_rng(0).random((60, 3)) < 0.35
GIVEN = TRUTH ^ (np.random.default_rng(1).random((60, 3)) < 0.15)


def tagger():
    return Recipe(
        tagging(GIVEN).encoder.module,
        {"image": {"size": 8, "channels": 1}, "task": "multi-label", "classes": NAMES, "output": "logits"},
    ).build()


def measured(columns, as_labels):
    pd.DataFrame({"path": saved(size=60)} | columns).to_csv("t.csv", index=False)
    return sorespot.evaluate(tagger(), ".", labels="t.csv") if as_labels else sorespot.evaluate(tagger(), "t.csv")


def ticks(yes, no):
    return dict(zip(NAMES, np.where(TRUTH, yes, no).T))


def tags(join, none="_none"):
    return [join([name for name, has in zip(NAMES, row) if has]) or none for row in TRUTH]


@pytest.mark.parametrize("as_labels", [False, True])
@pytest.mark.parametrize(
    "columns",
    [
        ticks("x", ""),
        ticks("1.0", "") | {"No Finding": np.where(TRUTH.any(1), "", "1.0")},
        ticks(1, -1),
        ticks("1.0e+00", "0.0e+00"),
        {"label": tags("|".join)},
        {"label": tags(", ".join)},
        {"label": tags(repr)},
        {"label": [str(row) for row in (1 * TRUTH).tolist()]},
        {"tags": tags(lambda names: " ".join(name.replace(" ", "_") for name in names))},
    ],
)
def test_each_way_to_write_sets_of_labels_gives_the_same_precision(columns, as_labels):
    summary = measured(columns, as_labels).summary
    assert summary["inputs"] == 60
    assert list(summary["precision"].values()) == pytest.approx(precision_score(TRUTH, GIVEN, average=None))


@pytest.mark.parametrize("form", ["-1.0", "NaN", "array", "labels"])
def test_an_unknown_label_is_in_no_measure_and_the_rest_of_its_row_counts(form):
    known = np.random.default_rng(2).random((60, 3)) < 0.8
    known[:, 0] = True
    if form == "array":
        result = sorespot.evaluate(tagger(), (numbered(60), np.where(known, TRUTH, np.nan)), conditions=True, out="run")
        assert rows_of("run/predictions.csv")[known.all(1).argmin()]["label"].endswith("?")
    else:
        cells = np.where(known, np.where(TRUTH, "1.0", "0.0"), "NaN" if form == "labels" else form)
        result = measured(dict(zip(NAMES, cells.T)), as_labels=form == "labels")
    columns = [(truth[at], said[at]) for truth, said, at in zip(TRUTH.T, GIVEN.T, known.T)]
    assert list(result.summary["precision"].values()) == pytest.approx([precision_score(*pair) for pair in columns])
    assert list(result.recall.values()) == pytest.approx([recall_score(*pair) for pair in columns])
    assert result.summary["average_precision"] == pytest.approx(np.mean([average_precision_score(*p) for p in columns]))
    assert result.accuracy == pytest.approx(((TRUTH == GIVEN) | ~known).all(1).mean())
    assert "unknown labels" in result.summary["not_checked"]
    assert ("-1 is read as unknown" in str(result.summary["warnings"])) == (form == "-1.0")


def test_a_change_in_unknown_labels_alone_is_no_change():
    y = np.where(np.arange(3) == 2, np.nan, TRUTH)
    result = sorespot.diff(tagging(TRUTH), tagging(TRUTH | (np.arange(3) == 2)), (numbered(60), y), tolerance=20)
    assert result.passed and result.change == 0 and not result.summary["by_class"]


def test_minus_one_beside_empty_cells_alone_names_the_choice():
    columns = ticks("1", "") | {"road": np.where(TRUTH[:, 2], "1", "-1")}
    with pytest.raises(sorespot.InputError, match=r"either could mean no\. Write 0 for no, and NaN for unknown"):
        measured(columns, as_labels=False)


def test_columns_of_labels_go_by_their_headings():
    frame = pd.DataFrame(1 * TRUTH, columns=NAMES)[NAMES[::-1]]
    assert sorespot.evaluate(tagger(), (numbered(60), frame)).accuracy == (TRUTH == GIVEN).all(1).mean()
    with pytest.raises(sorespot.InputError, match="headed street"):
        sorespot.evaluate(tagger(), (numbered(60), frame.rename(columns={"road": "street"})))
    one_hot = pd.DataFrame(np.eye(10)[Y]).iloc[:, ::-1]
    assert sorespot.evaluate(saying(SAID), (numbered(12), one_hot)).accuracy == 0.75


def test_a_frame_with_gaps_or_with_lists_of_tags():
    frame, right = pd.DataFrame({"x": list(numbered(60))}), TRUTH == GIVEN
    listed = frame.assign(tags=[[name for name, has in zip(NAMES, row) if has] for row in TRUTH])
    assert sorespot.evaluate(tagger(), listed).accuracy == right.all(1).mean()
    gaps = GIVEN & ~TRUTH & (np.arange(3) > 0)
    with_gaps = frame.assign(**dict(zip(NAMES, np.where(gaps, np.nan, TRUTH).T)))
    assert sorespot.evaluate(tagger(), with_gaps).accuracy == (right | gaps).all(1).mean()


def test_shuffled_labels_never_meet_the_wrong_rows():
    frame = pd.DataFrame({"x": list(numbered(12)), "truth": Y}).sample(frac=1, random_state=0)
    assert sorespot.evaluate(saying(SAID), frame[["x"]], labels=frame.truth).accuracy == 0.75
    assert sorespot.evaluate(saying(SAID), (np.stack(frame.x), frame.truth)).accuracy == 0.75
    with pytest.raises(sorespot.InputError, match="by index or by position"):
        sorespot.evaluate(saying(SAID), np.stack(frame.x), labels=frame.truth)
    with pytest.raises(sorespot.InputError, match=r"further columns \(truth\)"):
        sorespot.evaluate(saying(SAID), frame)


@pytest.mark.parametrize("kind", [list, np.array, pd.Series])
def test_paths_beside_labels_and_positions_for_named_classes(kind):
    card = {"output": "logits", "classes": list("abcdefghij")}
    model, paths = saying(SAID).encoder.module, saved()
    assert sorespot.evaluate(model, (kind(paths), kind(Y)), card=card).accuracy == 0.75
    by_name = pd.Series(Y, [Path(path).name for path in paths])
    assert sorespot.evaluate(model, "images", labels=by_name, card=card).accuracy == 0.75
