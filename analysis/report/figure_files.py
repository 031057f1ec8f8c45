"""Drawing every figure of a report, and writing each as a PDF."""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..summary.summarize import Summary
from .curve_figures import curve_plots, matched_accuracy_plots
from .decision_figures import abstention_plots, conformal_plots
from .difference_figures import difference_plots
from .figure_choice import FigureChoice
from .plotting import COLUMN_INCHES, Plot, styled
from .reliability_figures import reliability_plots
from .setting_figures import setting_plots
from .shift_figures import environment_plots, shift_plots

DIFFERENCES, SWEPT, SHIFTS, CONFORMAL = "Differences", "Swept settings", "Shift study", "Conformal sets"
PLOT_MAKERS: dict[str, tuple[Callable[[Summary, FigureChoice], Iterator[Plot]], str]] = {
    DIFFERENCES: (difference_plots, "Each method minus the baseline"),
    SWEPT: (setting_plots, "The scores at each value that was tried"),
    SHIFTS: (shift_plots, "Accuracy and calibration under each shift"),
    "Test environments": (environment_plots, "Accuracy against calibration in each"),
    "Matched accuracy": (matched_accuracy_plots, "Calibration where the methods are equally accurate"),
    "Reliability": (reliability_plots, "Whether a model is as often right as it is confident"),
    CONFORMAL: (conformal_plots, "Whether sets of classes keep their promise"),
    "Abstention": (abstention_plots, "How many errors are left if a model may decline to answer"),
    "Training curves": (curve_plots, "The scores at each step"),
}
"""By section, in the page's order, each with what it is about."""
COLUMN_PIXELS, PAGE_PIXELS = 345, 900


@dataclass(frozen=True)
class SavedFigure:
    name: str
    caption: str
    source: str
    """An SVG data URI."""
    width: int
    """In pixels."""


@dataclass(frozen=True)
class Section:
    title: str
    about: str
    figures: list[SavedFigure]
    omissions: list[str]
    leads: bool = False
    """It follows the table. The others are folded away."""


def file_stem(sweep: str) -> str:
    """No two sweeps share one, even where file names ignore case."""
    if (stem := _slug(sweep)[:60].rstrip("-")) == sweep and stem != "index":
        return stem
    return f"{stem}-{hashlib.sha256(sweep.encode()).hexdigest()[:6]}".lstrip("-")


def write_figures(summary: Summary, folder: Path, everything: bool) -> list[Section]:
    """Into an empty folder. Returns the sections that have a figure."""
    sweep = file_stem(summary.launch.name)
    sections: list[Section] = []
    names: list[str] = []
    with styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for title, (make, about) in PLOT_MAKERS.items():
            choice, figures = FigureChoice(everything), []
            for plot in make(summary, choice):
                stem = f"{sweep}--{_slug(f'{title} {plot.name}')[:120]}"
                names.append(name := f"{stem}.pdf" if f"{stem}.pdf" not in names else f"{stem}--{len(names)}.pdf")
                width = COLUMN_PIXELS if plot.figure.get_figwidth() <= COLUMN_INCHES else PAGE_PIXELS
                source = plot.save(folder / name)
                figures.append(SavedFigure(plot.name, plot.caption, source, width))
            if figures and _leads(summary, title):
                first, figures = figures[:1], figures[1:]
                sections.append(Section(title, about, first, [] if figures else choice.omissions, leads=True))
            if figures:
                sections.append(Section(title, about, figures, choice.omissions))
    return sections


def _leads(summary: Summary, title: str) -> bool:
    """Whether the section's first figure shows what the sweep asks about."""
    if title == SWEPT:
        # Settings that are only selected among are not the question.
        return any(column.variant or column.title != column.method for column in summary.columns)
    return title in (DIFFERENCES, SHIFTS, CONFORMAL)


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
