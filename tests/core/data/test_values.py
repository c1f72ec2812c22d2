"""One value has many spellings. Groups, rules and slices must agree on it."""

from datetime import datetime, timedelta
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
from helpers import rows_of
from hypothesis import given
from hypothesis import strategies as st
from scripted import numbered, saying

import sorespot
from sorespot.core import notices
from sorespot.core.data.tables import read_table
from sorespot.core.data.values import Column

Y = np.arange(400) % 10
WEAK = np.arange(400) >= 320


def evaluated(columns, **options):
    return sorespot.evaluate(saying(np.where(WEAK, (Y + 1) % 10, Y)), {"x": numbered(400), "y": Y} | columns, **options)


@pytest.mark.parametrize("word", ["猫", "€5", "é", "Ünï"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_reads_in_each_encoding_that_spreadsheets_save(word, encoding):
    cells = [word.encode(encoding, "replace").decode(encoding), "dog"] * 10
    Path("t.csv").write_bytes("\r\n".join(["id,note", *(f"{n},{c}" for n, c in enumerate(cells))]).encode(encoding))
    assert read_table(Path("t.csv"), ["id"]).columns["note"] == cells


@pytest.mark.parametrize(
    "spellings",
    [("Zürich", normalize("NFD", "Zürich")), ("1", "1.0"), ("north", " North"), ("15%", "0.15"), ("", "n/a", "NA")],
)
def test_spellings_of_one_value_are_one_group_one_rule_and_one_slice(spellings):
    site = np.where(WEAK, np.resize(spellings, 400), "7" if spellings[0][:1].isdigit() else "south")
    result = evaluated({"site": site}, by="site", require=f"accuracy[site={spellings[-1]}]>=50%", out="run")
    assert [(row["size"], row["accuracy"]) for row in rows_of("run/groups.csv")] == [("80", "0"), ("320", "1")]
    assert result.summary["rules"][0]["value"] == 0
    assert result.slices == {f"site = {spellings[0]}" if spellings[0] else "no site": tuple(map(str, range(320, 400)))}


START = datetime(2025, 3, 1)


@pytest.mark.parametrize(
    ("spelt", "name"),
    [
        (lambda n: f"{n / 20:.2f}".replace(".", ","), "v above 16"),
        (lambda n: f"{n / 20:.2f}%", "v above 16"),
        (lambda n: f"{n * 1000.5:,.1f}", "v above 3"),
        (lambda n: ["NA", "n/a", "", "unknown"][n // 10 % 4] if n % 10 == 3 and n < 200 else f"{n / 20}", "v above 16"),
        (lambda n: f"{START + timedelta(hours=6 * n):%Y-%m-%dT%H:%M:%SZ}", "v after 2025-05-21"),
        (lambda n: f"{START + timedelta(hours=6 * n):%d/%m/%Y %H:%M}", "v after 2025-05-21"),
        (lambda n: f"{START + timedelta(hours=6 * n):%m/%d/%y %I:%M %p}", "v after 2025-05-21"),
        (lambda n: f"{START + timedelta(hours=6 * n):%d %b %Y %H:%M}", "v after 2025-05-21"),
    ],
)
def test_a_range_is_found_however_its_numbers_or_dates_are_written(spelt, name):
    ((found, members),) = evaluated({"v": [spelt(n + 8 * (n >= 320)) for n in range(400)]}).slices.items()
    assert found.startswith(name) and members == tuple(map(str, range(320, 400)))


def test_what_could_be_read_two_ways_is_named():
    with notices.listening(quiet=True) as noticed:
        assert not Column("day", ["01/02/2024", "03/04/2024", "05/06/2024"]).quantities
        assert Column("size", ["1,234", "987"]).number("1,234") == 1234
        assert list(Column("firmware", ["1.1", "1.10"])) == ["1.1", "1.1"]
    assert "day or its month" in noticed.not_checked["ranges of day"]
    assert "thousands" in noticed.warnings[0] and "versions" in noticed.warnings[1]
    assert list(Column("region", ["EU", "NA", "", "APAC"])) == ["EU", "NA", "", "APAC"]
    assert list(Column("filter", ["none", "red", "n/a"])) == ["none", "red", ""]


@given(st.lists(st.text(max_size=8) | st.from_regex(r"[-+]?[\d.,/ e%:]{1,12}", fullmatch=True), min_size=1))
def test_each_cell_finds_its_own_value(cells):
    column = Column("any", cells)
    assert [column.find(cell) for cell in cells] == list(column)
    assert all(column.shown(column.number(value)) for value in column.quantities)


def test_copied_columns_keep_their_values_and_stay_text():
    evaluated(
        {"=1+1": ["a"] * 400, "t": [-8.36] * 400, "confidence": ["high"] * 400, "correct": ["?"] * 400}, out="run"
    )
    row = rows_of("run/predictions.csv")[0]
    assert (row["'=1+1"], row["t"], row["data_confidence"], row["data_correct"]) == ("a", "-8.36", "high", "?")
    assert row["correct"] == "1" and "=1+1" in read_table(Path("run/predictions.csv"), ["id"]).columns


@pytest.mark.parametrize(
    ("cells", "read"),
    [
        (["NA", "EU", "Other"], ["NA", "EU", "Other"]),
        (["NA", "EU", "eu"], ["NA", "EU", "EU"]),
        (["1,5", "1.5", "-", "unknown"], ["1,5", "1,5", "", "unknown"]),
        (["15,0%", "0.15"], ["15,0%", "15,0%"]),
    ],
)
def test_a_mixed_column_is_read_without_a_warning(cells, read):
    with notices.listening(quiet=True) as noticed:
        assert list(Column("any", cells)) == read
    assert not noticed.warnings


@pytest.mark.parametrize("cells", [["01234", "1234"], ["2E3", "20E2"]])
def test_codes_that_are_one_number_are_named(cells):
    with notices.listening(quiet=True) as noticed:
        Column("code", cells)
    assert "one number" in noticed.warnings[0]


def test_a_rule_finds_a_value_of_single_precision():
    result = evaluated({"gain": np.where(WEAK, 0.1, 0.7).astype(np.float32)}, require="accuracy[gain=0.1]>=50%")
    assert result.summary["rules"][0]["value"] == 0
