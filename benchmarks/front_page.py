"""The README's headline figures, from the kept results, and its picture of the demo's report."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import diagnosis
import numpy as np
import selection
from common import PANEL, ROOT, main, percent, publish, recalled
from playwright.sync_api import sync_playwright
from zoo import FAULTS

import sorespot


def headlines(shared):
    def fdr(pair, method):
        return np.mean([selection.result(shared, *pair, method, seed)["fdr"][0] for seed in selection.SEEDS])

    auto = np.mean([fdr(pair, "auto") for pair in PANEL])
    baseline = np.mean([max(fdr(pair, method) for method in selection.BASELINES) for pair in PANEL])
    (_, failures, seconds, _), (_, pgd, pgd_seconds, _) = (recalled(f"attack-mnist-lenet5-{n}") for n in (0, 1))
    diagnosed = diagnosis.results(shared)
    found = [record["found"] for plan, record in diagnosed.items() if plan.kind not in ("healthy", *FAULTS)]
    alarms = [bool(record["kinds"]) for plan, record in diagnosed.items() if plan.kind == "healthy"]
    before, after, *_ = recalled("harden-mnist-lenet5")
    million = recalled("speed-mnist-lenet5-1000000-auto")
    rows = [
        [
            "[`select`](docs/selection.md)",
            f"of the 5% selected, {percent(auto)}% are errors, over {len(PANEL)} pools",
            f"{percent(baseline)}% for the best baseline on each",
        ],
        [
            "[`select` at scale](docs/scale.md)",
            f"a million digits in {million['seconds']:.0f} s and {million['peak']:.1f} GB, on two cores",
            f"{million['bare']:.0f} s for the model alone",
        ],
        [
            "[`generate`](docs/generation.md)",
            f"{failures} distinct failures from 200 MNIST seeds",
            f"{pgd} for PGD to each class, in {pgd_seconds / seconds:.1f} times the time",
        ],
        [
            "[`diagnose`](docs/diagnosis.md)",
            f"{sum(found)} of {len(found)} backdoors found",
            f"a finding on {sum(alarms)} of {len(alarms)} healthy models",
        ],
        ["[`repair`](docs/repair.md)", f"{after:.0%} of MNIST survives PGD at 25/255", f"{before:.0%} before"],
    ]
    publish("headlines", ["Command", "Measured", "For comparison"], rows)


def picture(shared):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        # A relative folder, since the report shows commands with its path in them.
        with chdir(folder):
            sorespot.demo(out="demo", quiet=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True, viewport={"width": 1120, "height": 1500}).new_page()
        page.goto(Path(folder, "demo", "report.html").as_uri())
        page.screenshot(path=ROOT / "docs" / "report.png")


if __name__ == "__main__":
    main(headlines, picture)
