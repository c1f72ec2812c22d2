"""The plots in the docs, drawn from the results that the other scripts have kept."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.generate.generation import ATTACKS, ROWS
from benchmarks.select import selection
from benchmarks.support.common import PANEL, ROOT, main, recalled

OURS, PEER, FAINT, INK = "#0b63c5", "#c2570c", "#9aa3ad", "#222222"
matplotlib.rcParams.update(
    {"font.size": 10, "axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "sorespot"}
)


def save(figure, name):
    (ROOT / "docs/evidence/plots").mkdir(exist_ok=True)
    figure.savefig(ROOT / "docs/evidence/plots" / f"{name}.svg", metadata={"Date": None, "Creator": None})


def _fdr(shared, pair, method):
    """In percent, at each budget."""
    return 100 * np.mean([selection.result(shared, *pair, method, seed)["fdr"] for seed in selection.SEEDS], 0)


def budgets(shared):
    figure = Figure((6.5, 3.8), layout="constrained")
    axes = figure.subplots()
    styles = {"auto": (OURS, "o-"), "nns": (PEER, "s-"), "gini": (PEER, "^--"), "datis": (INK, "v:")}
    styles |= {"lead+mutants": (INK, "P-"), "dsa": (INK, "d-."), "nss": (FAINT, "x-"), "random": (FAINT, ":")}
    for method, (colour, style) in styles.items():
        mean = np.mean([_fdr(shared, pair, method) for pair in PANEL], 0)
        axes.plot(selection.BUDGETS, mean, style, color=colour, label=method)
    axes.set(xticks=selection.BUDGETS, ylim=(0, None))
    axes.set(xlabel="Share of the pool selected, in percent", ylabel="Errors among them, in percent")
    figure.legend(loc="outside right center", frameon=False)
    save(figure, "budgets")


def attacks(shared):
    figure = Figure((9, 3.5), layout="constrained")
    styles = [(OURS, "o"), (PEER, "s"), (PEER, "^"), (PEER, "v"), (INK, "D"), (FAINT, "P"), (FAINT, "X")]
    names = [name for name in ROWS if name != "speakers"]
    for axes, name in zip(figure.subplots(1, len(names)), names):
        for number, (title, (colour, marker)) in enumerate(zip(ATTACKS, styles, strict=True)):
            _, failures, seconds, _ = recalled(f"attack-{name}-{number}")
            axes.plot(seconds, failures, marker, color=colour, label=title.replace("`", ""), clip_on=False)
        axes.set(title=name, xscale="log", xlabel="Seconds", ylim=(0, None))
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter="")
    figure.axes[0].set_ylabel("Distinct failures")
    figure.legend(handles=axes.lines, loc="outside lower center", ncols=4, frameon=False)
    save(figure, "attacks")


if __name__ == "__main__":
    main(budgets, attacks)
