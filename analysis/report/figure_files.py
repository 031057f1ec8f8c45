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
from .placing import FIGURES
from .plotting import COLUMN_INCHES, Plot, styled
from .reliability_figures import reliability_plots
from .setting_figures import setting_plots
from .shift_figures import environment_plots, shift_plots

SWEPT = "Swept settings"
PLOT_MAKERS: dict[str, Callable[[Summary, FigureChoice], Iterator[Plot]]] = {
    "Differences": difference_plots,
    SWEPT: setting_plots,
    "Shift study": shift_plots,
    "Test environments": environment_plots,
    "Matched accuracy": matched_accuracy_plots,
    "Reliability": reliability_plots,
    "Conformal sets": conformal_plots,
    "Abstention": abstention_plots,
    "Training curves": curve_plots,
}
"""By section, in the page's order."""
COLUMN_PIXELS, PAGE_PIXELS = 405, 960


@dataclass(frozen=True)
class SavedFigure:
    name: str
    caption: str
    pdf: str
    """Relative to the page."""
    source: str
    """An SVG data URI."""
    width: int
    """In pixels."""


@dataclass(frozen=True)
class Section:
    title: str
    figures: list[SavedFigure]
    omissions: list[str]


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
        for title, make in PLOT_MAKERS.items():
            choice, figures = FigureChoice(everything), []
            for plot in make(summary, choice):
                stem = f"{sweep}--{_slug(f'{title} {plot.name}')[:120]}"
                names.append(name := f"{stem}.pdf" if f"{stem}.pdf" not in names else f"{stem}--{len(names)}.pdf")
                width = COLUMN_PIXELS if plot.figure.get_figwidth() <= COLUMN_INCHES else PAGE_PIXELS
                source = plot.save(folder / name)
                figures.append(SavedFigure(plot.name, plot.caption, f"{FIGURES}/{name}", source, width))
            if figures:
                sections.append(Section(title, figures, choice.omissions))
    # A protocol draws its settings only to select among them, so they are not what it asks about.
    return sorted(sections, key=lambda section: bool(summary.launch.protocol) and section.title == SWEPT)


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
