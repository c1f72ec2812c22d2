"""The README's headline figures, from the kept results, and its picture of a report on the grocery photos."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

import sorespot
from benchmarks.diagnose import diagnosis
from benchmarks.select import photos, scenes, selection
from benchmarks.support.common import ROOT, card_of, main, percent, publish
from benchmarks.support.photo_features import GROCERY


def _selection_rows(shared):
    def row(title, auto, baseline, budget):
        measured = f"{percent(auto)}% of the {budget}% that it picks are errors"
        return [
            f"[`select`](docs/evidence/selection.md), on {title}",
            measured,
            f"{percent(baseline)}% for the best baseline",
        ]

    damage = selection.held_out(shared).reshape(-1, 2)
    rows = [row(f"{len(damage)} pools of damaged small images", *damage.mean(0)[::-1], 5)]
    return [row("four photo models, where each photo is a new scene", *scenes.held_out_means(shared), 10), *rows]


def diagnosis_row(shared):
    diagnosed, tally = diagnosis.results(shared), diagnosis.tally
    poisoned = [record for plan, record in diagnosed.items() if plan.poisoned]
    with_rows = [record["train"]["found"] for record in poisoned]
    accused = ["backdoor" in record["train"]["kinds"] for plan, record in diagnosed.items() if not plan.poisoned]
    return [
        "[`diagnose`](docs/evidence/diagnosis.md), on digit, speaker and photo models",
        f"names {tally(with_rows)} backdoors, given the training data",
        f"it accuses {tally(accused)} models that have none",
    ]


def headlines(shared):
    """Only from models and data that nothing was tuned on."""
    publish("headlines", ["Command", "Measured", "For comparison"], [*_selection_rows(shared), diagnosis_row(shared)])


def screenshot(report):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True, viewport={"width": 1120, "height": 988}).new_page()
        page.goto(report.as_uri())
        page.screenshot(path=ROOT / "docs" / "report.jpg", quality=85)


def picture(shared):
    """The tutorial's selection. The report shows commands, so its paths are short and relative."""
    if not photos.available(shared):
        return
    card, data = card_of(shared.absolute(), GROCERY), shared.absolute() / "data" / "grocery"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for file in card.parent.iterdir():
            Path("model.toml" if file == card else file.name).symlink_to(file)
        Path("field").symlink_to(data / "pool")
        Path("labelled").symlink_to(data / "reference")
        sorespot.select("model.toml", "field", reference="labelled", budget=250, audit=100, out="round1", quiet=True)
        screenshot(Path(folder, "round1", "report.html"))


if __name__ == "__main__":
    main(headlines, picture)
