"""The common look of all figures, and their conversion to images."""

import hashlib
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator

from rnn_jax.evaluation.predictions import outer_quantiles
from rnn_jax.store.exports import CREATOR

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f6000", "#6a3d9a"]
INK, SHADE = "#333333", "#dddddd"

_STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "date.converter": "concise",
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "text.parse_math": False,  # a $ in a column's name is text
}


class Plot(NamedTuple):
    title: str
    caption: str
    figure: Figure
    has_arms: bool = False  # its lines and labels have an `arm_id`

    def inline_svg(self) -> str:
        """For an HTML page, whose style can then pick an arm out."""
        svg = self.image("svg").decode()
        svg = re.sub(
            r"(?s)<metadata>.*?</metadata>|<style.*?</style>", "", svg[svg.index("<svg") :]
        )
        return re.sub(r'<g id="(arm-\w+)"', r'<g class="arm \1"', svg)

    def image(self, form: str = "png", dpi: int = 130) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=form, dpi=dpi, metadata={"Creator": CREATOR})
        self.figure.set_layout_engine(None)  # the next format has the same layout
        return buffer.getvalue()


def arm_id(name: object) -> str:
    """The same in every table and plot of a page, and safe in CSS."""
    return "arm-" + hashlib.sha256(str(name).encode()).hexdigest()[:10]


def error_scale(axes: Any, least_range: float = 10) -> None:
    """Logarithmic, if a few large errors would flatten the rest."""
    low, high = axes.dataLim.intervaly
    if 0 < least_range * low < high:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(
            LogLocator(subs=(1,) if high > 30 * low else (1, 1.5, 2, 3, 5, 7))
        )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def panels(
    rows: int = 1, columns: int = 1, height: float = 2.8, **shared: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared).ravel()


def legend(figure: Figure, axes: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    columns = max(1, min(len(labels), 125 // (max(map(len, labels), default=0) + 8)))
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(labels) // columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def shade_gaps(axes: Any, x: Any, missing: np.ndarray) -> None:
    if missing.any():
        axes.fill_between(
            x,
            0,
            1,
            where=missing | np.roll(missing, -1),
            transform=axes.get_xaxis_transform(),
            color=SHADE,
            linewidth=0,
            label="missing",
        )


def draw_forecast(axes: Any, rows: Any, label: str, band: bool) -> None:
    """A line through rows of predictions and, if asked, the band between their outer quantiles."""
    (line,) = axes.plot(
        rows["time"], rows["forecast"], label=label, marker="." if len(rows) < 30 else ""
    )
    if band and (outer := outer_quantiles(rows)):
        look = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
        low, high = outer
        axes.fill_between(rows["time"], rows[low], rows[high], label=f"{low} to {high}", **look)
