import base64
import csv
import io
import json
import re
import shlex
import time
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import platformdirs
import pytest
import soundfile
import torch
from helpers import opened
from PIL import Image

import sorespot
from sorespot.core.data.tables import read_table

CLASSES = ["<script>alert(1)</script>", "=1+1", 'a "b", c', *(f"class {number}" for number in range(3, 10))]


def saved(page):
    """The labels in the file that the page saves."""
    with page.expect_download() as download:
        page.click("#save")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[:4] == ["id", "digest", "label", "audit"]
    return [row[2] for row in rows]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Selections of six inputs and audits of two, by number of classes."""
    folder, x = tmp_path_factory.mktemp("runs"), np.random.default_rng(0).integers(0, 255, (20, 8, 8), np.uint8)
    groceries = ["Beef-Tomato", "Tomato", "Red-Delicious", "Red-Bell-Pepper", "Crème_Fraîche", "7up", "C++", "C#"]
    found = {}
    for classes in (["cat", "dog"], [*(f"item {n}" for n in range(992)), *groceries]):
        net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, len(classes)))
        options = {"classes": classes, "channels": 1, "size": 8, "out": folder / str(len(classes))}
        found[len(classes)] = sorespot.select(net, x, budget=6, audit=2, method="gini", **options)
    return found


@pytest.fixture
def page_of(browser, runs):
    return lambda classes, name="selection", **how: opened(
        browser, runs[classes].folder / f"label/{name}-001.html", **how
    )


@pytest.fixture
def select(digits):
    pool = {"x": digits.pool[0], "id": [f"=</script><b>{row}" for row in range(400)]}
    return lambda **options: sorespot.select(digits.card, pool, classes=CLASSES, method="gini", **options)


def test_the_labelling_round_trip(browser, select, tmp_path):
    first = select(budget=260, out="run")
    assert sorted(path.name for path in (tmp_path / "run/label").iterdir()) == [
        "in-a-run.js",
        "selection-001.html",
        "selection-002.html",
    ]
    page = opened(browser, tmp_path / "run/label/selection-001.html")
    assert page.inner_text("#id") == f"id {first.ids[0]}"
    page.keyboard.type("=1+1\n")
    page.click("#classes button >> nth=0")
    page.keyboard.type('/"B"\n')
    page.reload()
    assert "input 4 of 250, 3 answered" in page.inner_text("#progress")
    page.keyboard.press("-")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("answers.csv")
    select(labels="answers.csv", out="next")
    saved = read_table(tmp_path / "next/labelled.csv", ["id"]).columns
    assert dict(zip(saved["id"], saved["label"])) == dict(
        zip(first.ids, [CLASSES[1], CLASSES[0], CLASSES[2], "_other"])
    )
    assert not page.troubles


@pytest.mark.parametrize("classes", [2, 1000])
def test_typing_a_name_labels_nothing(page_of, classes):
    page = page_of(classes)
    page.keyboard.type("tomato-2 = ?")
    assert page.input_value("#search") == "tomato-2 = ?"
    for _ in range(20):
        page.keyboard.down("Backspace")
    page.click("#classes button >> nth=0")
    page.keyboard.type("qwerty")
    assert [bool(label) for label in saved(page)] == [True] + [False] * 5


def test_search_forgives_and_every_class_is_listed(page_of):
    page = page_of(1000)
    assert page.locator("#classes button").count() == 1000 and "1,000 classes" in page.inner_text("#found")
    page.keyboard.type("pepper bell\nCREME-fraiche\n7up\nc#\ntomato\ntomato")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert saved(page) == ["Red-Bell-Pepper", "Crème_Fraîche", "7up", "C#", "Tomato", "Beef-Tomato"]


def test_keys_do_what_their_buttons_say(page_of, runs):
    page = page_of(1000)
    page.keyboard.type("/tomato\n-\n=?nothing like it\n")
    assert saved(page) == ["Tomato", "_other", runs[1000].predicted[2], "_unsure", "", ""]
    audit = page_of(2, "audit")
    audit.keyboard.press("=")
    assert "model" not in audit.inner_text("main") and "unsaved" not in audit.inner_text("#save")


def test_the_last_answer_shows_and_can_be_undone(page_of):
    page = page_of(2)
    page.keyboard.type("12")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("1")
    assert "Input 2: cat, was dog" in page.inner_text("main")
    page.keyboard.press("Control+z")
    assert "2 unsaved" in page.inner_text("#save") and saved(page)[:3] == ["cat", "dog", ""]
    assert "unsaved" not in page.inner_text("#save")
    page.click("#undo")
    assert "1 unsaved" in page.inner_text("#save") and saved(page)[:3] == ["cat", "", ""]


def test_two_tabs_lose_nothing(page_of):
    first = page_of(2)
    first.keyboard.press("1")
    second = first.context.new_page()
    second.goto(first.url)
    second.keyboard.press("ArrowRight")
    second.keyboard.type("22")
    first.wait_for_function("() => Object.values(localStorage).filter(label => label === 'dog').length === 2")
    assert saved(first) == ["cat", "", "dog", "dog", "", ""]


def test_nothing_unseen_is_labelled(page_of):
    page = page_of(2)
    page.dblclick("#classes button >> nth=0")
    for _ in range(3):
        page.keyboard.down("2")
    page.keyboard.up("2")
    assert saved(page) == ["cat", "dog", "", "", "", ""]
    page.keyboard.type("1111" + "2-=dog\n")
    assert saved(page) == ["cat", "dog", "cat", "cat", "cat", "cat"]
    phone = page_of(2, has_touch=True, is_mobile=True, viewport={"width": 375, "height": 667})
    box = phone.locator("#classes button >> nth=1").bounding_box()
    screen, now = phone.context.new_cdp_session(phone), time.time()
    for step, points in enumerate([[{"x": box["x"] + 20, "y": box["y"] + 20}], []] * 2):
        touch = {"type": "touchStart" if points else "touchEnd", "touchPoints": points, "timestamp": now + step / 20}
        screen.send("Input.dispatchTouchEvent", touch)
    assert saved(phone) == ["dog", "", "", "", "", ""]


def test_the_end_of_a_page_saves_and_leads_to_the_next(page_of):
    page = page_of(2)
    page.keyboard.press("ArrowRight")
    page.keyboard.type("11111")
    assert "5 of 6 inputs answered" in page.inner_text("main")
    page.click("#skipped")
    page.keyboard.press("2")
    with page.expect_download() as download:
        page.click("#next")
    page.wait_for_url("**/audit-001.html")
    assert download.value.path().read_text().count("cat") == 5


def test_a_browser_without_storage_says_so_and_still_saves(page_of):
    page = page_of(2)
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    page.keyboard.type("21")
    assert page.is_visible("#forgetful") and saved(page)[:3] == ["dog", "cat", ""]


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (375, 667), (844, 390), (375, 340)])
def test_everything_needed_is_on_screen(page_of, width, height):
    page = page_of(1000, viewport={"width": width, "height": height})
    page.click("[data-label=_other]")
    for needed in ("[data-label=_other]", "[data-label=_unsure]", "#picture", "#search", "#save", "#undo", "#forward"):
        box = page.locator(needed).bounding_box()
        assert 0 <= box["x"] <= width - box["width"] and 0 <= box["y"] <= height - box["height"], needed
    assert page.locator("#picture").bounding_box()["height"] > height / 4
    assert page.locator("#classes").bounding_box()["height"] > 90
    assert page.eval_on_selector_all("#quick button", "all => all.every(one => one.scrollWidth <= one.clientWidth)")


def test_the_player_leaves_the_keys_alone(browser, voices, tmp_path):
    sorespot.select(voices.card, voices.folder / "pool", budget=3, method="gini", out="run")
    page = opened(browser, tmp_path / "run/label/selection-001.html")
    page.wait_for_function("() => document.getElementById('sound').duration > 0.2")
    page.click("#sound", position={"x": 24, "y": page.locator("#sound").bounding_box()["height"] / 2})
    page.wait_for_function("() => document.getElementById('sound').played.length")
    page.keyboard.type("23")
    assert saved(page) == ["bo", "cy", ""]


def test_the_next_command_finds_what_was_saved(browser, digits, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_downloads_path", lambda: tmp_path / "Downloads")
    first = sorespot.select(digits.card, digits.folder / "pool.npz", budget=3, method="gini", out="run")
    page = opened(browser, tmp_path / "run/label/selection-001.html")
    for keys in (["1", "2", "3"], ["ArrowLeft", "7"]):
        for key in keys:
            page.keyboard.press(key)
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "Downloads" / download.value.suggested_filename)
    cli(*shlex.split(repr(first).splitlines()[-1])[1:], "--out", "next")
    assert not set(read_table(Path("next/selection.csv"), ["id"]).columns["id"]) & set(first.ids)
    answers = read_table(Path("next/labelled.csv"), ["id"]).columns
    assert dict(zip(answers["id"], answers["label"])) == dict(zip(first.ids, "127"))


@pytest.mark.parametrize(("width", "scheme", "ground"), [(1280, "light", "248"), (375, "dark", "21")])
def test_a_report_is_whole_offline(browser, select, tmp_path, width, scheme, ground):
    select(budget=60, audit=5, out="run")
    page = opened(browser, tmp_path / "run/report.html", viewport={"width": width, "height": 800}, color_scheme=scheme)
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 48
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("getComputedStyle(document.body).backgroundColor").startswith(f"rgb({ground},")
    assert page.locator("script").count() == 0 and not page.troubles


def test_clips_play_and_an_audit_hides_the_prediction(browser, voices, tmp_path):
    sorespot.select(voices.card, voices.folder / "pool", budget=3, audit=4, method="nss", out="run")
    page = opened(browser, tmp_path / "run/label/audit-001.html")
    page.wait_for_function("() => document.getElementById('sound').duration > 0.2")
    assert all(
        item["predicted"] is item["confidence"] is None for item in json.loads(page.text_content("#page"))["items"]
    )


def test_label_studio_tasks_match_their_config(digits, tmp_path):
    picks = sorespot.select(digits.card, digits.folder / "images", budget=2, method="gini", classes=CLASSES, out="run")
    task = json.loads((tmp_path / "run/label-studio/selection-tasks.json").read_text())[0]
    choices, result = (
        ElementTree.parse("run/label-studio/config.xml").find("Choices"),
        task["predictions"][0]["result"][0],
    )
    assert (result["from_name"], result["to_name"]) == (choices.get("name"), choices.get("toName"))
    assert [choice.get("value") for choice in choices][:10] == CLASSES
    assert task["data"]["sample_id"] == picks.ids[0] and task["data"]["image"].endswith(picks.ids[0])
    assert "<script>" not in picks._repr_html_() and "<iframe" in picks._repr_html_()


def test_label_studio_is_served_only_the_pool(digits, tmp_path):
    for row, name in enumerate(["pool/monday/a b.png", "pool/loose.png", "outside.png"]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.pool[0][row]).save(name)
    Path("pool/list.csv").write_text("path\nmonday/a b.png\nloose.png\nmonday/../../outside.png\n")
    sorespot.select(digits.card, "pool/list.csv", budget=3, method="gini", out="run")
    tasks = json.loads(Path("run/label-studio/selection-tasks.json").read_text())
    links = [unquote(task["data"]["image"]) for task in tasks if not task["data"]["image"].startswith("data:image/")]
    assert len(tasks) == 3 and links == ["/data/local-files/?d=monday/a b.png"]
    steps = Path("run/label-studio/README.txt").read_text()
    assert f"DOCUMENT_ROOT={tmp_path / 'pool'}\n" in steps and f" {tmp_path / 'pool/monday'}\n" in steps


def test_several_labels_are_ticked_and_then_answered(browser):
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3))
    net[1].weight.data[:], net[1].bias.data[:] = 0, torch.tensor([1.0, -1, -1])
    x, card = torch.rand(4, 1, 4, 4), {"task": "multi-label", "classes": ["cat", "dog", "out of doors"]}
    sorespot.select(net, x, card=card, budget=4, method="margin", out="run")
    page = opened(browser, Path("run/label/selection-001.html").resolve())
    page.keyboard.type("doors\n")
    assert page.inner_text("#done").startswith("Answer: cat + out of doors")
    page.keyboard.type("\n12\n1\n=")
    assert saved(page) == ["cat;out of doors", "dog", "_none", "cat"]


def test_arrows_and_backspace_work_before_anything_is_typed(page_of):
    page = page_of(2)
    for key in ("ArrowDown", "ArrowDown", "Enter", "Backspace", "ArrowUp", "Enter", "Enter"):
        page.keyboard.press(key)
    assert saved(page)[:2] == ["cat", ""]


def test_a_search_without_a_match_leaves_the_classes_in_sight(page_of):
    page = page_of(1000)
    page.keyboard.type("tomatoes")
    assert page.locator("#classes button").first.inner_text() == "Tomato"
    page.keyboard.type("zz\n")
    assert page.is_visible("#no-match") and page.locator("#classes button").count() == 1000
    assert "0 answered" in page.inner_text("#progress")


def test_a_quick_labellers_clicks_all_count(page_of):
    page = page_of(2)
    box = page.locator("#classes button >> nth=0").bounding_box()
    screen, now = page.context.new_cdp_session(page), time.time()
    for number in range(3):
        for kind in ("mousePressed", "mouseReleased"):
            click = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left", "clickCount": number + 1}
            screen.send("Input.dispatchMouseEvent", click | {"type": kind, "timestamp": now + 0.3 * number})
    assert saved(page)[:4] == ["cat", "cat", "cat", ""]


def test_a_reload_goes_on_from_where_it_was(page_of):
    page = page_of(2)
    page.keyboard.press("ArrowRight")
    page.keyboard.type("11")
    page.reload()
    assert "input 4 of 6" in page.inner_text("#progress")


def test_a_page_that_was_sent_alone_leads_nowhere(browser, runs, page_of, tmp_path):
    assert page_of(2).title().startswith("2, selection-001") and page_of(1000).title().startswith("1000, ")
    (tmp_path / "page.html").write_bytes((runs[2].folder / "label/selection-001.html").read_bytes())
    page = opened(browser, tmp_path / "page.html")
    page.keyboard.type("111111")
    assert page.is_visible("#alone") and page.is_hidden("#next")
    assert [trouble.url.rpartition("/")[2] for trouble in page.troubles] == ["in-a-run.js"]
    page.troubles.clear()


def test_quiet_clips_are_made_audible(voices):
    sorespot.select(voices.card, voices.x[:20] / 50, budget=1, method="gini", out="run")
    sound = re.search(r"data:audio/\w+;base64,([^\"]*)", Path("run/label/selection-001.html").read_text())[1]
    assert np.abs(soundfile.read(io.BytesIO(base64.b64decode(sound)))[0]).max() == pytest.approx(0.7, abs=0.01)
