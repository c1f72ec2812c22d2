"""The README's headline figures, from the kept results, and its picture of a report on the grocery photos."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import diagnosis
import numpy as np
import photos
import selection
from common import PANEL, ROOT, card_of, main, percent, publish, recalled
from photo_features import GROCERY
from photo_repair import SPLITS
from playwright.sync_api import sync_playwright

import sorespot


def _selection_rows(shared):
    """Data that nothing was tuned on comes first."""

    def fdr(pair, method):
        return np.mean([selection.result(shared, *pair, method, seed)["fdr"][0] for seed in selection.SEEDS])

    def row(title, auto, baseline, budget=5):
        measured = f"of the {budget}% selected, {percent(auto)}% are errors"
        return [f"[`select`](docs/selection.md), {title}", measured, f"{percent(baseline)}% for the best baseline"]

    rows = []
    if photos.available(shared):
        rows.append(
            row("five photo models and pools that it was not tuned on", *photos.held_out_means(shared), budget=10)
        )
        grocery = photos.result(shared, photos.Pair(side=photos.REPORTED))
        title = "the grocery model, tuned on the other half of its pool"
        rows += [row(title, grocery["auto"][1], photos.best_baseline(grocery)[0], budget=10), *_photo_rows()]
    damage = selection.held_out(shared).reshape(-1, 2)
    rows.append(row(f"{len(damage)} small-model pools with damage that it was not tuned on", *damage.mean(0)[::-1]))
    tuned = [[fdr(pair, "auto"), max(fdr(pair, method) for method in selection.BASELINES)] for pair in PANEL]
    return [*rows, row(f"the {len(PANEL)} small-model pools that it was tuned on", *np.mean(tuned, 0))]


def _photo_rows():
    changes = recalled("photo-greedy")
    runs = {way: [recalled(f"photo-repair-{way}-{split}") for split in range(SPLITS)] for way in ("auto", "random")}
    before, after, by_chance = (
        percent(np.mean([run[side] for run in runs[way]]))
        for way, side in (("auto", "before"), ("auto", "after"), ("random", "after"))
    )
    return [
        [
            "[`repair`](docs/repair.md#on-photos) from 250 picks, on grocery photos set aside",
            f"accuracy goes from {before}% to {after}%",
            f"{by_chance}% from 250 random labels",
        ],
        [
            "[`generate --natural`](docs/generation.md#on-photos), grocery photos",
            "breaks {broken_seeds} of {seeds}, typically with {median_changes:g} changes".format(**changes),
            f"{recalled('photo-greedy-plain')['broken_seeds']} without a camera's changes",
        ],
    ]


def diagnosis_row(shared):
    diagnosed, tally = diagnosis.results(shared), diagnosis.tally
    poisoned = [record for plan, record in diagnosed.items() if plan.poisoned]
    with_rows, alone = ([record[given]["found"] for record in poisoned] for given in ("train", "alone"))
    accused = ["backdoor" in record["train"]["kinds"] for plan, record in diagnosed.items() if not plan.poisoned]
    return [
        "[`diagnose`](docs/diagnosis.md), on digit, speaker and photo models that it was not tuned on",
        f"names {tally(with_rows)} backdoors given the training data, and {sum(alone)} without",
        f"it accuses {tally(accused)} models that have none",
    ]


def headlines(shared):
    ours, each_class, _, apgd = (recalled(f"attack-mnist-lenet5-{number}") for number in range(4))
    before, after = recalled("harden-mnist-lenet5")
    million = recalled("speed-mnist-lenet5-1000000-auto")
    rows = [
        *_selection_rows(shared),
        [
            "[`select` at scale](docs/scale.md)",
            f"a million digits in {million['seconds']:.0f} s and {million['peak']:.1f} GB, with a LeNet on two cores",
            f"{million['bare']:.0f} s for the model alone",
        ],
        [
            "[`generate`](docs/generation.md)",
            f"breaks {ours[0]} of 200 MNIST seeds, with {ours[1]} distinct failures",
            f"APGD-T breaks {apgd[0]}; PGD to each class finds {each_class[1]} failures",
        ],
        diagnosis_row(shared),
        [
            "[`repair`](docs/repair.md)",
            f"{after['worst']:.0%} of MNIST survives both PGD and APGD at 25/255",
            f"{before['worst']:.0%} before",
        ],
    ]
    publish("headlines", ["Command", "Measured", "For comparison"], rows)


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
