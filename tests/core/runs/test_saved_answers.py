import csv
import json
import os
import re
from pathlib import Path

import platformdirs
import pytest

import sorespot
from sorespot.core import notices
from sorespot.core.errors import InputError
from sorespot.core.runs.saved_answers import answer_files


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    (folder := tmp_path / "Downloads").mkdir()
    monkeypatch.setattr(platformdirs, "user_downloads_path", lambda: folder)
    return folder


@pytest.fixture
def select(digits):
    return lambda **options: sorespot.select(digits.subject, digits.pool[0][:60], method="gini", **options)


def content_of(page):
    return json.loads(re.search(r'id="page">(.*?)</script>', Path(page).read_text())[1])


def save(page, labels, folder, name="{}", written=None):
    """What the page's button would write. `labels` are for its first inputs."""
    page = content_of(page)
    path = Path(folder, name.format(page.get("saves_as")) + ".csv").resolve()
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        rows = zip(page["items"], [*labels, *[""] * len(page["items"])])
        csv.writer(file).writerows(
            [["id", "digest", "label", "audit"], *([i["id"], i["digest"], y, "yes" * page["audit"]] for i, y in rows)]
        )
    if written:
        os.utime(path, (written, written))
    return path


PAGE, AUDIT = "run/label/selection-001.html", "run/label/audit-001.html"


def test_a_run_stands_for_its_own_saves_wherever_they_are(select, downloads):
    select(budget=4, audit=3, out="run")
    select(budget=3, out="other")
    save("other/label/selection-001.html", "123", downloads, "{}-aaaa1")
    (downloads / "selection-001.csv").write_text("something else")
    outside = [save(PAGE, "1", downloads, "{}-aaaa1 (1)"), save(AUDIT, "2", ".", "{}-aaaa1")]
    inside = [save(PAGE, ["", "3"], "run", "from anna"), save(PAGE, ["", "", "4"], "run/label", "bo {}-bbbb1")]
    with notices.listening(quiet=True) as noticed:
        assert sorted(answer_files(["run", inside[0]])) == sorted(outside + inside)
    assert sorted(answer_files("run/selection.csv")) == sorted(outside + inside)
    said = " ".join(noticed.warnings)
    assert all(str(file) in said for file in outside) and not any(file.name in said for file in inside)


def test_a_later_save_replaces_only_that_browsers_earlier_ones(select, downloads):
    select(budget=4, out="run")
    save(PAGE, "123", "run", "{}-aaaa9", written=3000)
    corrected = save(PAGE, "723", downloads, "{}-aaaa10", written=1000)
    colleague = save(PAGE, "1555", downloads, "{}-bbbb1", written=2000)
    assert answer_files("run") == answer_files(downloads) == [corrected, colleague]


def test_saves_without_a_key_are_known_by_content(select, downloads):
    select(budget=4, out="run")
    select(budget=3, out="other")
    Path(PAGE).write_text(re.sub(r'"saves_as": "[^"]*"', '"_": 0', Path(PAGE).read_text()))
    save(PAGE, "12", downloads, "selection-001", written=1000)
    corrected = save(PAGE, "723", downloads, "selection-001 (1)", written=2000)
    colleague = save(PAGE, ["", "", "", "4"], downloads, "selection-001(2)", written=3000)
    save("other/label/selection-001.html", "999", downloads, "selection-001 (3)", written=4000)
    with notices.listening(quiet=True) as noticed:
        assert answer_files("run/selection.csv") == answer_files("run") == [corrected, colleague]
    assert "corrects 1 of its answers" in noticed.warnings[0]


def test_an_unanswered_run_is_refused_with_the_places_and_names(select, downloads):
    picks = select(budget=4, labels={"0": "1"}, out="run")
    save(PAGE, "", downloads)
    with pytest.raises(InputError, match="none of its inputs is answered") as refusal:
        answer_files("run")
    assert str(downloads) in str(refusal.value) and content_of(PAGE)["saves_as"] in str(refusal.value)
    elsewhere = {picks.ids[0]: "3"}
    assert answer_files(["run", elsewhere]) == [Path("run/labelled.csv"), elsewhere]


def test_other_values_pass_and_other_folders_are_listed(select, downloads):
    select(budget=2, out="run")
    given = ["missing.csv", {"1": "2"}, "run/selection.csv", 5]
    assert answer_files(None) == [] and answer_files(given) == given
    with pytest.raises(InputError, match=r"holds no \.csv or \.json"):
        answer_files(downloads)
    for name in ("a.csv", "b.JSON", "._a.csv", "notes.txt"):
        (downloads / name).touch()
    assert answer_files(downloads) == [downloads / "a.csv", downloads / "b.JSON"]


def test_a_scan_stands_for_its_selection(select):
    Path("scan").mkdir()
    Path("scan/summary.json").write_text('{"format": 1, "command": "scan"}')
    with pytest.raises(InputError, match="selected nothing"):
        answer_files("scan")
    select(budget=2, out="scan/select")
    saved = save("scan/select/label/selection-001.html", "1", ".")
    assert answer_files("scan") == [saved]


def test_a_file_gives_way_only_to_one_that_answers_all_of_its_rows(select, downloads):
    select(budget=4, out="run")
    save(PAGE, "1", downloads, "{}-aaaa1")
    colleague = save(PAGE, "123", downloads, "{}-aaaa1-bob")
    later = save(PAGE, ["1", "", "", "4"], downloads, "{}-aaaa2")
    assert answer_files("run") == [colleague, later]
