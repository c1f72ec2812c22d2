import csv
import random
import re
from pathlib import Path

import pytest
from helpers import opened, rows_of

import sorespot

PICKS = 8


@pytest.fixture
def round1(digits):
    Path("Downloads").mkdir()
    return sorespot.select(digits.subject, digits.pool[0][:60], budget=PICKS, audit=4, method="gini", out="run")


class Person:
    """In a browser of their own."""

    def __init__(self, browser, name="selection"):
        self.page = opened(browser, Path(f"run/label/{name}-001.html"))

    def answer(self, index, label):
        self.page.evaluate(f"move({index})")
        self.page.keyboard.press(label or "Delete")

    def save(self):
        with self.page.expect_download() as download:
            self.page.keyboard.press("Control+s")
        download.value.save_as(path := Path("Downloads", download.value.suggested_filename))
        return path

    def load(self, path):
        self.page.dispatch_event("#together", "click")
        self.page.evaluate("document.getElementById('loaded').textContent = ''")
        self.page.set_input_files("#load", path)
        self.page.wait_for_selector("#loaded:not(:empty)")
        told = self.page.inner_text("#loaded")
        self.page.keyboard.press("Escape")
        return told


def in_a_spreadsheet(path, labels, separator=";"):
    """A copy in which some empty rows are filled in, under a title."""
    rows = rows_of(path)
    copy = path.with_stem(f"{path.stem}-bob{len(list(path.parent.iterdir()))}")
    with copy.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerows([["Round one"], [], [heading.title() for heading in rows[0]]])
        writer.writerows((row | {"label": row["label"] or labels.get(row["id"], "")}).values() for row in rows)
    return copy


def read_back(digits, labels="run"):
    """By id, the answers that count: one, or the several that conflict."""
    sorespot.select(digits.subject, digits.pool[0][:60], labels=labels, method="gini", out="next", overwrite=False)
    found = {row["id"]: {row["label"]} for row in rows_of("next/labelled.csv")}
    conflicts = rows_of("next/conflicts.csv") if Path("next/conflicts.csv").exists() else []
    return found | {row["id"]: set(re.findall(r"(\d) \(", row["answers"])) for row in conflicts}


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_no_answer_is_lost_in_any_order_of_saves(browser, digits, round1, seed):
    """An answer may go only if someone who had it on their page answered that input again."""
    chance = random.Random(seed)
    people = [Person(browser), Person(browser)]
    knows = {person: set() for person in people}  # answers, each as (step, index, label)
    corrected_by = {person: set() for person in people}
    files = {}
    for step in range(30):
        person = chance.choice(people)
        action = chance.choice(["answer"] * 3 + ["save", "load", "sheet"]) if step > 3 else "answer"
        index = chance.randrange(PICKS)
        if action == "answer":
            label = chance.choice(["1", "2", "3", "4", ""][: 4 + (step > 3)])
            person.answer(index, label)
            corrected_by[person] |= {one for one in knows[person] if one[1] == index}
            knows[person] |= {(step, index, label)} if label else set()
        elif action == "save" and knows[person] - corrected_by[person]:
            files[person.save()] = set(knows[person]), set(corrected_by[person])
        elif action == "load" and files:
            person.load(path := chance.choice(list(files)))
            knows[person] |= files[path][0]
            corrected_by[person] |= files[path][1]
        elif action == "sheet" and (plain := [path for path in files if "bob" not in path.name]):
            held, corrected = files[path := chance.choice(plain)]
            if not any(one[1] == index for one in held - corrected):
                label = str(5 + step % 5)
                copy = in_a_spreadsheet(path, {round1.ids[index]: label}, chance.choice(",;\t"))
                files[copy] = held | {(-1, index, label)}, corrected
    for person in people:
        person.save()
    given = set().union(*knows.values(), *(held for held, _ in files.values()))
    standing = given - set().union(*corrected_by.values())
    expected = {}
    for _, index, label in standing:
        expected.setdefault(round1.ids[index], set()).add(label)
    assert read_back(digits) == expected


def test_two_people_split_a_round_and_it_ends_in_an_estimate(browser, digits, round1):
    audited = [row["id"] for row in rows_of("run/audit.csv")]
    for part in (1, 2):
        person = Person(browser, "audit")
        person.page.click("#together")
        person.page.select_option("#part", f"{part}/2")
        person.page.keyboard.press("Escape")
        person.page.keyboard.type("".join(str(digits.pool[1][int(one)]) for one in audited[part - 1 :: 2]))
        assert person.page.is_visible("#end") and person.page.is_hidden("#skipped")
        person.save()
    pool = digits.pool[0][:60]
    truth = {one: str(digits.pool[1][int(one)]) for one in audited}
    ours, direct = (sorespot.estimate(digits.subject, pool, from_="run", labels=one) for one in ("run", truth))
    assert ours.summary["accuracy"] is not None
    assert [ours.summary[key] for key in ("accuracy", "low")] == [direct.summary[key] for key in ("accuracy", "low")]


def test_a_colleague_goes_on_from_a_file_and_settles_what_differs(browser, digits, round1):
    ann, bo = Person(browser), Person(browser)
    ann.page.keyboard.type("123")
    bo.page.keyboard.type("7")
    assert "Answers differ on 1 input" in bo.load(ann.save())
    assert "input 4 of 8, 3 answered" in bo.page.inner_text("#progress")
    bo.page.keyboard.type("44444")
    bo.page.click("#disputed")
    assert bo.page.inner_text("#given") == "Answers differ: 7 or 1?"
    bo.page.keyboard.type("7")
    bo.save()
    assert read_back(digits) == {one: {label} for one, label in zip(round1.ids, "72344444")}


def test_a_file_that_is_not_the_pages_changes_nothing(browser, round1):
    person = Person(browser)
    Path("notes.csv").write_text("name,class\na,1\n")
    Path("old.csv").write_bytes("id,label\n1,é\n".encode("cp1252"))
    Path("other.csv").write_text(f"id,digest,label\n{round1.ids[0]},d00000000,1\n")
    assert 'no columns "id" and "label"' in person.load("notes.csv")
    assert "UTF-8" in person.load("old.csv")
    assert "Loaded 0 answers" in person.load("other.csv") and "0 answered" in person.page.inner_text("#progress")
