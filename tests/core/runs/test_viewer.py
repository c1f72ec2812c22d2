"""Reports, their viewer and the labelling pages, opened as files at a desktop's and a phone's width."""

import csv
import re
import shutil
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pytest
import torch
from axe_playwright_python.sync_playwright import Axe
from blocks import Blocks, export, written
from helpers import opened, predictions, rows_of, subject_for
from playwright.sync_api import expect
from scripted import giving, numbered, saying

import sorespot
from sorespot.core.neural.excitable import heat_maps
from sorespot.core.runs.report import gallery

MARKUP = '<img src=x onerror="alert(1)">&#'
CLASSES = [MARKUP, "__proto__", *(f"pear {n}" for n in range(2, 10))]
WIDTHS = [{"width": 1200, "height": 800}, {"width": 375, "height": 553}]


@pytest.fixture(scope="module")
def run(digits, tmp_path_factory):
    """It is zipped, and unpacked elsewhere."""
    (x, y), folder = digits.pool, tmp_path_factory.mktemp("viewed")
    data = {"x": x, "y": y, "id": [f"=</script>{MARKUP}{row}" for row in range(400)], "age": np.arange(400) % 50}
    data["outcome"] = np.where(np.arange(400) % 2, "upright", MARKUP)
    result = sorespot.evaluate(
        digits.net, data, classes=CLASSES, by="outcome", require="accuracy>=0.9", out=folder / "a"
    )
    shutil.unpack_archive(shutil.make_archive(folder / "mail", "zip", folder / "a"), folder / "b")
    return SimpleNamespace(result=result, wrong=predictions(digits.net, x) != y, data=data, copy=folder / "b")


def ids_saved(page):
    with page.expect_download() as download:
        page.click("#save")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return {int(row["id"].rpartition("#")[2]) for row in csv.DictReader(file)}


def shown(page):
    expect(page.locator("#count")).to_contain_text(" of ")
    return int(page.inner_text("#count").split()[0].replace(",", ""))


@pytest.mark.parametrize("viewport", WIDTHS)
def test_one_click_leads_to_every_error_and_another_enlarges_one(browser, run, viewport):
    page = opened(browser, run.copy / "report.html", viewport=viewport)
    assert page.inner_text("h1").startswith("The gate fails on 1 of 1 rule.")
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    assert page.eval_on_selector_all(".scroll", "all => all.every(one => one.scrollWidth <= one.clientWidth + 1)")
    page.click(".actions a")
    assert shown(page) == run.wrong.sum() and ids_saved(page) == set(np.flatnonzero(run.wrong))
    page.click(".tile")
    expect(page.locator("#why .neighbours img")).to_have_count(4)
    assert page.locator("#why > figure img").count() == 1
    assert page.locator("#large-views img").bounding_box()["width"] > 300


def test_each_count_in_the_report_is_what_its_link_shows(browser, run):
    page = opened(browser, run.copy / "report.html")
    links = page.eval_on_selector_all("a[href^='viewer.html#']", "all => all.map(a => [a.textContent, a.hash])")
    counts = [
        (int(text.removeprefix("See all ").split()[0]), to)
        for text, to in links
        if text.removeprefix("See all ").split(" ")[0].isdigit()
    ]
    viewer = opened(browser, run.copy / "viewer.html")
    assert len(counts) > 20 and shown(viewer) == 400
    for size, address in counts:
        assert viewer.evaluate("to => chosenBy(new URLSearchParams(to.slice(1))).length", address) == size
    for name in page.eval_on_selector_all("#files a", "all => all.map(a => a.getAttribute('href'))"):
        assert (run.copy / name).exists()


def test_filters_sorting_and_an_address_that_can_be_sent(browser, run):
    page, (y, age) = opened(browser, run.copy / "viewer.html"), (run.data["y"], run.data["age"])
    page.locator("#filters label", has_text=re.compile("^label")).locator("select").select_option(MARKUP)
    page.get_by_label("age from").fill("10")
    page.get_by_label("age from").press("Enter")
    page.select_option("#sort", "-age:")
    assert ids_saved(page) == set(np.flatnonzero((y == 0) & (age >= 10)))
    page.click(".tile")
    again = opened(browser, run.copy / "viewer.html", "#" + page.url.partition("#")[2])
    assert shown(again) == shown(page) and again.inner_text("#facts dd >> nth=5") == str(age[y == 0].max())
    assert MARKUP in again.inner_text("#large-id") and not again.locator("img[src=x]").count()
    page.go_back()
    expect(page.locator("#large")).to_be_hidden()
    page.fill("#search", "PROTO__ #39")
    assert shown(page) == 0
    page.click("#clear")
    page.fill("#search", "PROTO__")
    assert (
        shown(page)
        == (
            (y == 1) | np.array([row["predicted"] == "__proto__" for row in rows_of(run.copy / "predictions.csv")])
        ).sum()
    )


@pytest.mark.parametrize("key", ["label", "_set", "_search", "_sort", "_open", "confidence", MARKUP, "__proto__"])
def test_markup_in_the_address_stays_text(browser, run, key):
    page = opened(browser, run.copy / "viewer.html", "#" + urlencode({key: MARKUP + "x"}))
    assert shown(page) == (400 if key in ("_sort", "_open") else 0) and not page.locator("img[src=x]").count()


def test_the_keyboard_alone(browser, run):
    page, reached = opened(browser, run.copy / "viewer.html", "#outcome=wrong"), set()
    shown(page)
    while "tile" not in reached and len(reached) < 40:
        page.keyboard.press("Tab")
        reached.add(page.evaluate("document.activeElement.id || document.activeElement.className || Math.random()"))
    assert {"search", "sort", "copy", "save", "clear", "tile"} <= reached
    for key in ("Enter", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert "(2 of" in page.inner_text("#large-id")
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash.includes('_open')")
    assert page.evaluate("document.activeElement.className") == "tile"


@pytest.fixture(scope="module")
def picks(tmp_path_factory):
    """Twelve classes. Metadata calls the first three pears, and the model confuses the last two."""
    y, names = np.arange(120) % 12, ["Anjou", "Conference", "Kaiser", "Pear juice", *(f"Tin {n}" for n in "ABCDEFGH")]
    logits = 4 * np.eye(12)[y] + np.linspace(0, 1, 12)
    logits[y >= 10, 10:] = [4.9, 5]
    reference = {"x": numbered(120), "y": y, "kind": np.where(y < 3, "Pear", np.where(y == 3, "Juice", "Tin"))}
    options = {"reference": reference, "budget": 20, "audit": 5, "method": "margin"}
    return sorespot.select(
        giving(logits, classes=names), numbered(120), **options, out=tmp_path_factory.mktemp("picks") / "run"
    )


def listed(page):
    return page.eval_on_selector_all("#classes button", "all => all.map(one => one.dataset.label)")


@pytest.mark.parametrize("viewport", WIDTHS)
def test_labelling_by_example(browser, picks, viewport):
    page = opened(browser, picks.folder / "label/selection-001.html", viewport=viewport)
    assert (
        listed(page)[:3] == ["Tin H", "Tin G", "Tin F"] and page.locator("#classes button >> nth=0 >> img").count() == 3
    )
    assert page.locator("#classes").bounding_box()["height"] > 110 and "pool" in page.title()
    assert page.locator("[data-label=_other]").bounding_box()["y"] > page.locator("#classes").bounding_box()["y"]
    page.fill("#search", "pear")
    assert listed(page) == ["Anjou", "Conference", "Kaiser", "Pear juice"]
    page.fill("#search", "pears")
    assert listed(page) == ["Anjou", "Conference", "Kaiser", "Pear juice"]
    page.fill("#search", "tin h")
    assert listed(page)[:2] == ["Tin H", "Tin G"]
    if page.is_hidden("#examples"):
        page.click("#explain")
    own, example = (page.locator(one).bounding_box() for one in ("#picture", "#example"))
    assert own["x"] + own["width"] <= example["x"] and abs(own["width"] - example["width"]) < 2
    page.locator("#this-one").press("Enter")
    assert "Tin H" in page.inner_text("#last")
    assert listed(opened(browser, picks.folder / "label/audit-001.html"))[:2] == ["Anjou", "Conference"]


def test_the_page_says_only_what_it_knows_of_a_save(browser, picks):
    page = opened(browser, picks.folder / "label/selection-001.html", accept_downloads=False)
    page.click("#save")
    assert "Nothing was saved" in page.inner_text("#sent")
    page.keyboard.press("=")
    page.click("#save")
    assert "Check that selection-001-" in page.inner_text("#sent") and "Saved" not in page.inner_text("main")


@pytest.mark.parametrize("scheme", ["light", pytest.param("dark", marks=pytest.mark.slow)])
def test_axe_finds_nothing_serious(browser, run, picks, scheme):
    pages = [
        (run.copy / "report.html", ""),
        (run.copy / "viewer.html", "#outcome=wrong"),
        (picks.folder / "report.html", ""),
    ]
    pages += [(picks.folder / "viewer.html", f"#_open={picks.ids[0]}"), (picks.folder / "label/selection-001.html", "")]
    for path, address in pages:
        page = opened(browser, path, address, color_scheme=scheme, bypass_csp=True, viewport=WIDTHS[scheme == "dark"])
        page.wait_for_selector("img")
        found = Axe().run(page).response["violations"]
        assert [(v["id"], v["nodes"][0]["html"]) for v in found if v["impact"] in ("serious", "critical")] == []


def test_it_says_what_it_left_out_and_errors_keep_their_pictures(browser, monkeypatch):
    monkeypatch.setattr(gallery, "MEDIA_BYTES", 6000)
    monkeypatch.setattr(gallery, "MOST_ITEMS", 50)
    sorespot.evaluate(saying(np.arange(60) // 55), (numbered(60), np.zeros(60, int)), out="run")
    page = opened(browser, Path("run/viewer.html"))
    expect(page.locator("#left-out")).to_contain_text("first 50 of 60")
    expect(page.locator(".tile:has(img)", has_text="wrong")).to_have_count(5)
    expect(page.locator(".absent").first).to_have_text("Its picture was left out.")
    shutil.rmtree("run/viewer")
    page.reload()
    expect(page.locator("#count")).to_contain_text("Unpack the whole run folder")
    page.troubles.clear()


def test_a_diff_keeps_answers_back_until_they_are_labelled():
    sorespot.diff(saying([0] * 40), saying([1] * 20 + [0] * 20), numbered(40), labels={"0": "0"}, out="run")
    page, items = Path("run/report.html").read_text("utf-8"), Path("run/viewer/items.js").read_text("utf-8")
    told = re.findall(r"0 \(94%\) → 1 \(94%\).*?id (\d+)", page, re.S)
    assert set(told) == {"0"} and "to be labelled" in items


def test_a_heat_map_is_where_the_evidence_is():
    net = torch.nn.Sequential(
        torch.nn.Conv2d(1, 4, 1),
        torch.nn.ReLU(),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(4, 2),
    )
    with torch.no_grad():
        net[0].weight.fill_(1), net[0].bias.fill_(-0.5), net[4].bias.zero_()
        net[4].weight.copy_(torch.tensor([[0.0] * 4, [9.0, 1, 1, 1]]))
    x = torch.zeros(1, 1, 8, 8)
    x[0, 0, 2, 5], x[0, 0, 6, 1] = 1, 0.75
    assert torch.allclose(heat_maps(subject_for(net.eval(), 8), x)[0], 2 * (x[0, 0] - 0.5).relu())


def test_tables_as_frames(digits, run):
    table = run.result.table("predictions")
    assert table["id"].tolist() == run.data["id"] and table["correct"].tolist() == (~run.wrong).tolist()
    assert np.allclose(table[[f"p_{name}" for name in CLASSES]].max(axis=1), table["confidence"])
    assert run.result.table("classes.csv")["predicted"].sum() == 400 and {"groups", "thresholds"} <= set(
        run.result.tables
    )
    two = sorespot.evaluate(giving([[0, 2], [0, 1], [0, -1.0]]), (numbered(3), [1, 0, 1]))
    assert two.table("thresholds")[["recall", "false_alarms"]].to_numpy().tolist() == [[0.5, 0], [0.5, 1], [1, 1]]
    assert two.table("predictions")["label"].tolist() == ["1", "0", "1"]
    with pytest.raises(sorespot.InputError, match="It has: predictions"):
        two.table("scores")


def test_a_trial_asks_its_question_and_plays_each_clip_apart(browser, voices):
    options = {"task": "verification", "sample_rate": 8000, "seconds": 0.25, "card": {"threshold": 0.5}}
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2000, 16))
    sorespot.select(net, voices.folder / "pool", **options, budget=2, out="picks")
    page = opened(browser, Path("picks/label/selection-001.html"))
    sounds = [page.get_attribute(player, "src") for player in ("#sound", "#sound2")]
    assert "same" in page.inner_text("#question") and len(set(sounds)) == 2 and "fits" not in page.inner_text("main")


@pytest.mark.slow
def test_a_scan_has_one_next_step_and_opens_into_its_parts(browser, digits):
    sorespot.scan(digits.subject, digits.reference, pool=255 - digits.pool[0][:100], effort=1e-6, out="run")
    page = opened(browser, Path("run/report.html"), viewport=WIDTHS[0])
    text = page.inner_text("body")
    assert text.count("sorespot select ") == 1 and "on the pool" in text and "drifted" in text
    page.locator("a[href^='select/viewer.html']").first.click()
    assert shown(page) == 10


@pytest.mark.parametrize("viewport", WIDTHS)
def test_a_detectors_boxes_are_drawn_and_each_count_opens_its_own(browser, viewport):
    drawn = Blocks.drawn(Path("d"), 12)
    content, found = drawn.coco(), written("r.json", drawn.results()[:15])
    content["categories"][0]["name"] = MARKUP
    sorespot.evaluate(f"predictions:{found}", written("d/labels.json", content), out="run")
    page = opened(browser, Path("run/report.html"), viewport=viewport)
    page.click("text=See all 5")
    assert shown(page) == 5
    page = opened(browser, Path("run/viewer.html"), "#" + urlencode({"_open": "001.png #3"}), viewport=viewport)
    own = page.locator("#large-views rect").last
    assert [float(own.get_attribute(side)) for side in ("x", "y", "width", "height")] == drawn.boxes[1][0][1:]
    assert MARKUP in page.text_content("#large-views") and not page.locator("img[src=x]").count()


@pytest.mark.parametrize("viewport", [*WIDTHS, {"width": 844, "height": 390}])
def test_the_first_screen_says_passed_or_failed_and_what_to_do(browser, run, digits, viewport):
    sorespot.diff(digits.card, digits.card, digits.folder / "reference.npz", cluster="none", out="same")
    for folder, word, colour in ((run.copy, "Failed", "184, 42, 42"), (Path("same"), "Passed", "28, 116, 68")):
        page = opened(browser, folder / "report.html", viewport=viewport)
        expect(page.locator("#outcome")).to_have_text(word)
        expect(page.locator("#outcome")).to_have_css("background-color", f"rgb({colour})")
        expect(page.locator("header pre")).to_be_in_viewport()


def test_every_error_has_its_neighbours(browser, run):
    page = opened(browser, run.copy / "viewer.html", "#outcome=wrong")
    assert shown(page) > 60
    page.evaluate("change('_open', items.keys[chosen.at(-1)])")
    expect(page.locator("#why .neighbours img")).to_have_count(4)


def test_a_broken_rule_and_top_3_open_exactly_their_own_inputs(browser, digits):
    x, y = digits.pool
    result = sorespot.evaluate(digits.net, (x, y), require="recall[*]>=0.7", cluster="none", out="run")
    low = [int(name) for name, recall in result.recall.items() if recall < 0.7]
    page = opened(browser, Path("run/report.html"))
    page.click("section:has-text('Rules') td a")
    assert 1 < len(low) < 10 and ids_saved(page) == set(np.flatnonzero(np.isin(y, low)))
    page.go_back()
    page.click(".figures div:has-text('top-3') a")
    top = digits.net(torch.tensor(x)[:, None] / 255).topk(3).indices.numpy()
    assert ids_saved(page) == set(np.flatnonzero((top != y[:, None]).all(1)))


def test_a_class_has_a_tally_and_enlarging_leaves_no_dead_step(browser, run, digits):
    page = opened(browser, run.copy / "report.html")
    page.click(".ranges a >> nth=0")
    size = shown(page)
    assert sum(int(text.split()[-1]) for text in page.locator("#tally button").all_inner_texts()) == size
    for _ in range(2):
        page.click(".tile")
        page.keyboard.press("Escape")
        page.wait_for_function("() => !location.hash.includes('_open')")
    page.go_back()
    assert page.url.endswith("report.html")


def test_a_test_is_enlarged_beside_its_seed_and_a_count_of_seeds_opens_as_many(browser, digits):
    sorespot.generate(digits.card, digits.reference, natural=True, limit=12, out="run")
    page = opened(browser, Path("run/report.html"))
    link = page.locator("section:has-text('Which changes') .bar a").first
    seeds = int(link.inner_text())
    link.click()
    assert shown(page) == seeds
    page.click(".tile")
    expect(page.locator("#large-views small")).to_have_text(["seed", "test"])


def test_a_picture_keeps_its_group_when_it_is_enlarged(browser, digits, backdoored_digits):
    result = sorespot.diff(digits.card, backdoored_digits.card, digits.pool, out="run")
    page = opened(browser, Path("run/report.html"))
    page.click("section:has-text('What broke') figure a")
    expect(page.locator("#large-id")).to_contain_text(f" of {len(result.regressed)})")


def test_a_short_clip_plays_at_the_first_press(browser, voices):
    sorespot.evaluate(voices.card, voices.folder / "reference", out="run")
    page = opened(browser, Path("run/viewer.html"))
    page.click(".tile")
    played = "clip => new Promise(done => { clip.onended = clip.onerror = event => done(event.type); clip.play() })"
    assert page.locator("#large-views audio").evaluate(played) == "ended"


def test_a_detectors_photo_zooms_and_loses_its_captions(browser, tmp_path):
    labels = written(tmp_path / "labels.json", Blocks.drawn(tmp_path).coco())
    sorespot.evaluate(export(tmp_path / "blocks.onnx"), labels, out="run")
    page = opened(browser, Path("run/viewer.html"))
    page.click(".tile")
    photo = page.locator("#large-views svg")
    whole = float(photo.get_attribute("viewBox").split()[2])
    photo.click()
    assert float(photo.get_attribute("viewBox").split()[2]) == pytest.approx(whole / 3)
    assert photo.locator("text").count()
    page.uncheck("#captions")
    expect(photo.locator("text").first).to_be_hidden()
