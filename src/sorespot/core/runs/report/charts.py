"""Plots for a report. They are drawn only when the page is made."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Numbers = Sequence[float] | np.ndarray
Scale = Literal["percent", "linear", "whole", "probit"]
Where = Mapping[str, str | Sequence[str]]
"""A choice of inputs in the viewer: a "_set"; or for some columns a value, several, or a range such as "0.9..1"."""

_MOST_POINTS = 400
_GREY = "#8a909b"
_PROBIT_TICKS = (0.0001, 0.001, 0.01, 0.05, 0.2, 0.5)
_STYLE = {
    "svg.fonttype": "none",  # the browser's fonts have every script
    "svg.hashsalt": "sorespot",
    "text.parse_math": False,  # a class may be named "$5"
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e4df",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Line:
    x: Numbers
    y: Numbers
    name: str = ""
    band: tuple[Numbers, Numbers] | None = None
    is_guide: bool = False
    """Dashed and grey: chance, or the ideal."""
    marker: str = ""
    """For points that are singled out, and not joined."""


@dataclass(frozen=True)
class Curves:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    x_scale: Scale = "percent"
    y_scale: Scale = "percent"
    x_names: Sequence[str] = ()
    """For the positions 0, 1, 2, ..."""
    y_range: tuple[float, float] | None = None

    size = (3.5, 2.9)

    def draw(self, axes: "Axes") -> None:
        for line in self.lines:
            kept = np.unique(np.linspace(0, len(line.x) - 1, _MOST_POINTS).round().astype(int))
            x = np.asarray(line.x)[kept]
            y = np.asarray(line.y)[kept]
            style = "--" if line.is_guide else "o" if len(x) == 1 else ".-" if len(x) < 20 else "-"
            looks: dict[str, Any] = {"fillstyle": "none", "markersize": 9} if line.marker else {}
            colour = _GREY if line.is_guide else None
            (drawn,) = axes.plot(x, y, line.marker or style, label=line.name, color=colour, **looks)
            if line.band:
                low, high = (np.asarray(side)[kept] for side in line.band)
                axes.fill_between(x, low, high, color=drawn.get_color(), alpha=0.18, linewidth=0, label="95% interval")
        axes.set(xlabel=self.x_label, ylabel=self.y_label, ylim=self.y_range)
        _scale(axes, "x", self.x_scale)
        _scale(axes, "y", self.y_scale)
        if self.x_names:
            axes.set_xticks(range(len(self.x_names)), self.x_names)
        if any(line.name or line.band for line in self.lines):
            axes.legend()


@dataclass(frozen=True)
class Ranges:
    """Named rates with their intervals, from the top down, against one for the whole."""

    title: str
    names: Sequence[str]
    rates: Numbers
    low: Numbers
    high: Numbers
    overall: float
    uncertain: Sequence[bool]
    wheres: Sequence[Where]
    overall_name: str = "the whole data"

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return min(*self.low, self.overall), max(*self.high, self.overall)

    def place(self, rate: float) -> float:
        """In percent of the way across."""
        low, high = self._ends
        return round(100 * (rate - low) / max(high - low, 1e-9), 1)

    @property
    def legend(self) -> str:
        low, high = self._ends
        return f"Bars are 95% intervals. The scale is {low:.0%} to {high:.0%}; the dashed line is {self.overall_name}."

    def rows(self) -> Iterator[dict[str, Any]]:
        for at, (name, rate, low, high) in enumerate(zip(self.names, self.rates, self.low, self.high)):
            places = {"place": self.place(rate), "low": self.place(low), "high": self.place(high)}
            words = {"name": name, "rate": f"{rate:.1%}", "interval": f"{low:.1%} to {high:.1%}"}
            yield places | words | {"uncertain": self.uncertain[at], "where": self.wheres[at]}


Chart = Curves | Ranges


def _shortened(name: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return printable if len(printable) <= 44 else f"{printable[:30]}…{printable[-13:]}"


def _scale(axes: "Axes", side: str, scale: Scale) -> None:
    from scipy.special import ndtr, ndtri

    axis = getattr(axes, f"{side}axis")
    if scale == "probit":
        getattr(axes, f"set_{side}scale")("function", functions=(lambda p: ndtri(np.clip(p, 1e-7, 1 - 1e-7)), ndtr))
        axis.set_ticks(_PROBIT_TICKS)
        axes.set(**{f"{side}lim": (_PROBIT_TICKS[0], _PROBIT_TICKS[-1])})
    if scale == "whole":
        axis.get_major_locator().set_params(integer=True)
    elif scale != "linear":
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):g}%")


def chart_uri(chart: Curves) -> str:
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(chart.size, layout="constrained")
        chart.draw(axes := figure.subplots())
        axes.set_title(_shortened(chart.title))
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None}, transparent=True)
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
