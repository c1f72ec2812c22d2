import csv
import hashlib
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sorespot import InputError
from sorespot.core.card import validated
from sorespot.core.data import open_data
from sorespot.core.data.answers import read_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.hashing import hashes_of
from sorespot.core.data.label_arrays import OTHER, UNSURE
from sorespot.core.data.tables import csv_bytes, read_table
from sorespot.core.medium import medium_of

CLASSES = Classes(["Sneaker", "Ankle boot", "3", "Café", "=1+1"])
IDS = ["007", "1e5", "a/b.png", "=cmd()", "é, ü", "7.5", "07.50"]
POOL = open_data(
    {"x": np.arange(7, dtype=np.uint8).reshape(7, 1, 1), "id": IDS}, medium_of(validated({"image": {"size": 1}}, ""))
)


def answers(*texts, suffix="csv"):
    paths = [Path(f"labels{number}.{suffix}") for number in range(len(texts))]
    for path, text in zip(paths, texts):
        path.write_text(text)
    return read_answers(paths, POOL, CLASSES)


@given(
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    case=st.sampled_from([str, str.upper, str.lower]),
    title=st.booleans(),
    padding=st.sampled_from(["", " "]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    tmp_path_factory, separator, encoding, case, title, padding, ending, quoting
):
    rows = [["id", "label"], ["7", "Sneaker"], [], ["1.00E+05", "Ankle boot"], ["a\\b.png", "3.0"], ["", ""]]
    rows += [["'=cmd()", "'=1+1"], ["é, ü", "Café"], ["7.5", ""]]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows(
        [["Labels, week 3", ""], []] * title + [[padding + case(cell) + padding for cell in row] for row in rows]
    )
    path = tmp_path_factory.getbasetemp() / "labels.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert read_answers(path, POOL, CLASSES).labels == {0: 0, 1: 1, 2: 2, 3: 4, 4: 3}


@given(st.lists(st.text(st.sampled_from("=+-@'\",; a1é<"), min_size=1).map(str.strip).filter(bool), min_size=1))
def test_text_stays_text_and_survives(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_bytes(csv_bytes(["id", "n"], ([cell, 1] for cell in cells)))
    written = [row[0] for row in csv.reader(path.read_text().splitlines())]
    assert all(re.fullmatch(r"-[\d.,]+", cell) for cell in written if cell[0] in "=+-@")
    assert read_table(path, ["id"]).columns["id"] == cells


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\n\n007,Sneeker", 'row 3: "Sneeker" is not one of .* Did you mean "Sneaker"'),
        ("id,label\nnope,3", 'row 2: the id "nope" is not in'),
        ("id,label\n7.50,3", "could be"),
        ("id,label,digest\n007,3,h00000000000", "digest differs"),
        ("id,answer\n007,3", 'no column is headed "label"'),
        ('id,label\n007,"3\n1e5,3\n7.5,3', "never closed"),
        ("id,label\né, ü,3", "more cells"),
    ],
)
def test_a_bad_row_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        answers(text)


def test_a_digest_tells_mangled_ids_apart():
    assert answers(f"id,label,digest\n7.5,3,{POOL.digest(6)}").labels == {6: 2}


def test_conflicts_are_left_out_until_settled():
    first, second = "id,label\n007,3\n1e5,_unsure\n7.5,_unsure", "id,label\n007,Sneaker\n1e5,_other"
    both = answers(first, second)
    assert (both.labels, list(both.conflicts)) == ({1: OTHER, 5: UNSURE}, [0])
    assert answers(first, "id,label,settles\n007,3,yes", second).labels[0] == 2


def test_label_studio_exports():
    def note(label, cancelled):
        return {"was_cancelled": cancelled, "result": [{"value": {"choices": [label]}}]}

    full = [{"id": 9, "data": {"sample_id": "007"}, "annotations": [note("Sneaker", True), note("3", False)]}]
    assert answers(json.dumps(full), suffix="json").labels == {0: 2}
    assert answers(json.dumps([{"id": 9, "sample_id": "007", "label": "3"}]), suffix="json").labels == {0: 2}
    assert answers("annotation_id,id,label,sample_id\n1,9,3,007").labels == {0: 2}


def test_stored_digests_and_marks_never_change():
    assert POOL.digest(3) == "h" + hashlib.sha256(b"\3\0").hexdigest()[:11]
    assert hashes_of(POOL, np.array([3])) == {3: hashlib.sha256(b"\3\3\3").hexdigest()[:16]}


def test_a_label_studio_table_may_hold_whole_clips():
    limit = csv.field_size_limit()
    row = f'1,"data:audio/wav;base64,{"A" * 2 * limit}",9,3,007'
    assert answers(f"annotation_id,audio,id,choice,sample_id\n{row}").labels == {0: 2}
    assert csv.field_size_limit() == limit == 131072


@pytest.mark.parametrize("heading", ["filename", "File Name", "file", "filepath", "image"])
def test_labels_may_be_headed_as_a_manifest_is(heading):
    assert answers(f"{heading},label\na/b.png,3").labels == {2: 2}


def test_a_table_pasted_with_its_code_fence():
    assert answers("```csv\nid,label\n007,3\n```").labels == {0: 2}
