import json
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

import sorespot
from sorespot.data.tables import read_table

CLASSES = ["<script>alert(1)</script>", "=1+1", 'a "b", c', *(f"class {number}" for number in range(3, 10))]
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def opened(browser, path, **options):
    page = browser.new_context(offline=True, **options).new_page()
    page.troubles = []
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda trouble: page.troubles.append(trouble))
    page.goto(path.as_uri())
    return page


@pytest.fixture
def select(digits):
    pool = {"x": digits.pool[0], "id": [f"=</script><b>{row}" for row in range(400)]}
    return lambda **options: sorespot.select(digits.card, pool, classes=CLASSES, method="gini", **options)


def test_the_labelling_round_trip(browser, select, tmp_path):
    first = select(budget=260, out="run")
    assert sorted(path.name for path in (tmp_path / "run/label").iterdir()) == [
        "selection-001.html",
        "selection-002.html",
    ]
    page = opened(browser, tmp_path / "run/label/selection-001.html")
    assert page.inner_text("#id") == f"id {first.ids[0]}"
    page.keyboard.press("2")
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
    page.wait_for_function("document.getElementById('sound').duration > 0.2")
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
