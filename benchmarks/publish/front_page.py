"""The README's headline figures, from the kept results, and its picture of a report on the grocery photos."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

import sorespot
from benchmarks.diagnose import diagnosis
from benchmarks.select import guesses, panel, photos, second_opinion, selection
from benchmarks.support.common import ROOT, card_of, percent, publish
from benchmarks.support.panel_photos import main
from benchmarks.support.photo_features import GROCERY


def _selection_rows(folders):
    link = "[`select`](docs/evidence/selection.md)"
    mean = second_opinion.means(folders)
    models = f"on {len(panel.REPORTED_PAIRS)} photo models, in new scenes or a changed field"
    damage = selection.held_out(folders.shared).reshape(-1, 2)
    baseline, auto = map(percent, damage.mean(0))
    errors = guesses.mean_errors(folders)
    return [
        [
            f"{link} with `--encoder auto`, {models}",
            f"{percent(mean['`--encoder auto`'])}% of the 10% that it picks are errors",
            f"{percent(mean['best'])}% for the best baseline, and {percent(mean['Perfect'])}% at best",
        ],
        [f"{link} without an encoder, on the same", f"{percent(mean['`auto`'])}%", "the same"],
        [
            f"{link}, on {len(damage)} pools of damaged small images",
            f"{auto}% of the 5% that it picks are errors",
            f"{baseline}% for the best baseline",
        ],
        [
            "[`estimate`](docs/evidence/selection.md#the-guess) with `--encoder auto`, and no label from the pool",
            f"misses the accuracy by {percent(errors[-1])} points on average",
            f"{percent(min(errors[:3]))} for the best baseline",
        ],
    ]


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


def headlines(folders):
    """Only from models and data that nothing was tuned on."""
    publish(
        "headlines",
        ["Command", "Measured", "For comparison"],
        [*_selection_rows(folders), diagnosis_row(folders.shared)],
    )


def screenshot(report):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True, viewport={"width": 1120, "height": 988}).new_page()
        page.goto(report.as_uri())
        page.screenshot(path=ROOT / "docs" / "report.jpg", quality=85)


def picture(folders):
    """The tutorial's selection. The report shows commands, so its paths are short and relative."""
    shared = folders.shared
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
