"""What all figures share: sizes, fonts, legends, the words on their axes, and how they are saved."""

import base64
import io
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullFormatter

from ..summary.rows import SPLIT_TITLES, Row
from .ranking import Palette

CHARACTERS_PER_INCH, LEGEND_CHARACTERS_PER_INCH = 15, 17
COLUMN_INCHES, PAGE_INCHES = 3.3, 6.8
STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "legend.fontsize": 6.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "errorbar.capsize": 1.5,
    # A `$` in a user's name must not start mathtext. Publishers refuse Type 3 fonts.
    "text.parse_math": False,
    "pdf.fonttype": 42,
    # As text, the page's figures are a fraction of the size, and have the reader's fonts for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "shiftsweep",
}
SETTING_WORDS = {
    "lr": "learning rate",
    "l2": "L2 penalty",
    "envs": "environments",
    "max": "maximum",
    "sam": "SAM radius",
}
LABEL_WIDTH = 24
MAX_BANDS = 4
"""More would hide the lines."""
BANDS = f"Lines are means over seeds. For up to {MAX_BANDS} methods, a band shows their range."


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure

    def save(self, path: Path) -> str:
        """Write the PDF, and return the same figure as an SVG data URI."""
        self.figure.savefig(path, metadata={"CreationDate": None})
        # Saving the PDF computed the layout, which is slower than drawing.
        self.figure.set_layout_engine("none")
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def styled() -> Any:
    return matplotlib.rc_context(STYLE)


def new_figure(
    rows: int, columns: int, height: float, width: float = COLUMN_INCHES, **options: Any
) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def set_title(figure: Figure, title: str) -> None:
    """A long one wraps, and makes the figure taller."""
    text = wrapped(title, int(0.9 * CHARACTERS_PER_INCH * figure.get_figwidth()))
    figure.suptitle(text, fontsize=8.5)
    figure.set_figheight(figure.get_figheight() + 0.15 * text.count("\n"))


def plain_log_ticks(axis: Axis) -> None:
    """The default labels of a log axis are mathtext, which STYLE turns off."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def mean_and_sd(values: list[float]) -> tuple[float, float]:
    """The SD of one value is NaN, which draws no bar."""
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else np.nan


def add_legend(figure: Figure, handles: list[Any], labels: list[str], columns: int = 2) -> None:
    """Labels are set after the legend is made, since matplotlib hides one that starts with an underscore."""
    room = int(LEGEND_CHARACTERS_PER_INCH * figure.get_figwidth())
    labels = [wrapped(label, room) for label in labels]
    # A handle and its margins take about 7 characters.
    columns = max(1, min(columns, room // (max(map(len, labels), default=0) + 7)))
    legend = figure.legend(handles, ["x"] * len(labels), loc="outside lower center", ncols=columns)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.135 * -(-lines // columns))


def add_series_legend(figure: Figure, palette: Palette, columns: int = 2, **style: Any) -> None:
    """It names only the methods of which something was drawn."""
    lines = [(line.get_label(), line) for axes in figure.axes for line in axes.lines]
    lines += [(bars.get_label(), bars[0]) for axes in figure.axes for bars in axes.containers if bars]
    drawn = {
        label for label, line in lines if isinstance(line, Line2D) and np.isfinite(line.get_xydata()).all(axis=1).any()
    }
    titles = [title for title in palette.titles if title in drawn]
    add_legend(figure, [Line2D([], [], **palette.style(title) | style) for title in titles], titles, columns)


def measure(row: Row) -> str:
    """Such as `OOD-Test accuracy, worst group`."""
    words = f"{SPLIT_TITLES[row.split]} {row.definition.words or row.definition.title}"
    return f"{words}, {row.scope}" if row.scope else words


def axis_label(row: Row, width: int = LABEL_WIDTH) -> str:
    units = ", ".join(["ECE"] * (row.metric == "ece") + ["%"] * row.definition.percent)
    # A no-break space keeps the units on one line.
    return wrapped(measure(row) + f" ({units.replace(' ', chr(0xA0))})" * bool(units), width)


def setting_label(name: str) -> str:
    """Such as `Backbone learning rate factor` for `backbone_lr_factor`."""
    words = " ".join(SETTING_WORDS.get(word, word) for word in name.replace(".", "_").split("_"))
    return words[:1].upper() + words[1:]


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)
