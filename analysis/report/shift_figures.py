"""Figures over many test environments: accuracy against ECE, and a shift study's kinds and severities."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..summary.columns import Column, shift_groups, shifts_of
from ..summary.rows import Row, environments_of
from ..summary.summarize import Summary
from .figure_choice import MAX_ENVIRONMENTS, FigureChoice
from .plotting import (
    PAGE_INCHES,
    Plot,
    add_legend,
    add_series_legend,
    axis_label,
    mean_and_sd,
    new_figure,
    set_title,
)
from .ranking import Palette

ACCURACY, ERROR = "Test accuracy (%)", "Calibration error (ECE, %)"
ZOOM_ACCURACY = 88
# Paul Tol's muted colours: there are more of them than of Okabe and Ito's, and they also suit colour blindness.
KIND_COLOURS = (
    "#000000",
    "#332288",
    "#CC6677",
    "#BBBBBB",
    "#117733",
    "#88CCEE",
    "#DDCC77",
    "#882255",
    "#44AA99",
    "#AA4499",
    "#999933",
)
Panels = dict[str, dict[float, tuple[str, ...]]]
"""For each shift, the environments at each severity."""


def shift_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    for data, all_columns in choice.data(
        [column for column in summary.columns if column.usable and shifts_of([column])]
    ):
        for columns in choice.lines(summary, all_columns):
            yield _overview(summary, data, columns)
            for kind, envs in shift_groups(columns).items():
                if kind.startswith("corruption"):
                    yield _corruptions(summary, data, columns, kind, envs)
            if panels := _severity_panels(columns):
                yield from (_severities(summary, data, columns, panels, metric) for metric in ("acc", "ece"))


def _mean_and_sd(summary: Summary, column: Column, metric: str, envs: tuple[str, ...]) -> tuple[float, float]:
    """NaN, which draws nothing, unless every usable run has the metric."""
    values = summary.values(column, Row("ood_test", metric, environments=envs))
    return mean_and_sd(values) if len(values) == column.model_count else (math.nan, math.nan)


def _draw_point(axes: Any, summary: Summary, column: Column, envs: tuple[str, ...], **style: Any) -> None:
    (accuracy, accuracy_sd), (error, error_sd) = (
        _mean_and_sd(summary, column, metric, envs) for metric in ("acc", "ece")
    )
    axes.errorbar(accuracy, error, error_sd, accuracy_sd, elinewidth=0.6, **style | {"linestyle": ""})


def _overview(summary: Summary, data: str, columns: list[Column]) -> Plot:
    groups, palette = shift_groups(columns), Palette(summary)
    markers = [palette.style(column.title)["marker"] for column in columns]
    figure, ((whole, zoomed),) = new_figure(1, 2, 2.9, PAGE_INCHES, width_ratios=(3, 2))
    for kind_index, envs in enumerate(groups.values()):
        for column, marker in zip(columns, markers, strict=True):
            style = {"color": KIND_COLOURS[kind_index % len(KIND_COLOURS)], "marker": marker}
            _draw_point(whole, summary, column, envs, markersize=5, **style)
            if _mean_and_sd(summary, column, "acc", envs)[0] >= ZOOM_ACCURACY:
                _draw_point(zoomed, summary, column, envs, markersize=5, **style)
    whole.set(title=data, xlabel=ACCURACY, ylabel=ERROR)
    zoomed.set(title=f"The points above {ZOOM_ACCURACY}%", xlabel=ACCURACY)
    handles: list[Any] = [Patch(color=KIND_COLOURS[index % len(KIND_COLOURS)]) for index in range(len(groups))]
    handles += [Line2D([], [], color="#555555", marker=marker, linestyle="") for marker in markers]
    add_legend(figure, handles, [*groups, *(column.title for column in columns)], 3)
    caption = "Lower right is better. Here a colour is a kind of shift, and a marker a method. Bars: SD over seeds."
    return Plot(f"{data}: accuracy against ECE", caption, figure)


def _corruptions(summary: Summary, data: str, columns: list[Column], kind: str, envs: tuple[str, ...]) -> Plot:
    down, palette = -(-len(envs) // 5), Palette(summary)
    figure, grid = new_figure(down, 5, 0.5 + 1.25 * down, PAGE_INCHES, sharex=True, sharey=True)
    for axes, name in zip(grid.ravel(), envs, strict=False):
        for column in columns:
            _draw_point(axes, summary, column, (name,), **palette.style(column.title))
        axes.set_title(name)
    for axes in grid.ravel()[len(envs) :]:
        axes.remove()
    # The lowest panel of each column, which a short last row leaves in the row above.
    for axes in grid.ravel()[: len(envs)][-5:]:
        axes.set_xlabel(ACCURACY)
        axes.tick_params(labelbottom=True)
    figure.supylabel(ERROR, fontsize=7.5)
    add_series_legend(figure, palette, 4, linestyle="")
    return Plot(f"{data}: each {kind}", "Bars: SD over seeds.", figure)


def _severity_panels(columns: list[Column]) -> Panels:
    shifts = shifts_of(columns)
    levels: Panels = defaultdict(dict)
    for name, shift in shifts.items():
        if shift.severity is not None:
            levels[shift.name][shift.severity] = (name,)
    unshifted = tuple(name for name, shift in shifts.items() if shift.kind == "none")
    return {
        name: ({0: unshifted} if unshifted else {}) | dict(sorted(by.items()))
        for name, by in levels.items()
        if len(by) > 1
    }


def _severities(summary: Summary, data: str, columns: list[Column], panels: Panels, metric: str) -> Plot:
    label, measure = (ACCURACY, "accuracy") if metric == "acc" else (ERROR, "ECE")
    across, palette = min(6, len(panels)), Palette(summary)
    down = -(-len(panels) // across)
    figure, grid = new_figure(down, across, 0.6 + 1.25 * down, PAGE_INCHES)
    for axes, (name, by_severity) in zip(grid.ravel(), panels.items(), strict=False):
        for column in columns:
            points = [
                (severity, *_mean_and_sd(summary, column, metric, envs)) for severity, envs in by_severity.items()
            ]
            axes.errorbar(*zip(*points, strict=True), elinewidth=0.6, **palette.style(column.title))
        axes.set(
            title=name,
            ylim=(0, 102 if metric == "acc" else None),
            xlabel="Degrees" if name == "rotation" else "Severity",
        )
        axes.title.set_fontsize(6.5)
    for axes in grid.ravel()[len(panels) :]:
        axes.remove()
    figure.supylabel(label, fontsize=7.5)
    set_title(figure, f"{data}: {measure} against severity")
    add_series_legend(figure, palette, 4)
    caption = (
        "Severity 0 is unshifted, and 1 the usual strength of a generated shift. "
        + "Scales differ. " * (metric == "ece")
        + "Bars: SD over seeds."
    )
    return Plot(f"{data}: {measure} against severity", caption, figure)


def environment_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    """A shift study has figures of its own."""
    palette = Palette(summary)
    many = [
        column
        for column in summary.columns
        if len(environments_of([column], "ood_test")) > MAX_ENVIRONMENTS and not shifts_of([column])
    ]
    for data, all_columns in [] if summary.launch.is_imported else choice.data(many):
        for columns in choice.lines(summary, all_columns):
            figure, ((axes,),) = new_figure(1, 1, 2.8, PAGE_INCHES)
            for column in columns:
                points = []
                for env in environments_of([column], "ood_test"):
                    rows = [Row("ood_test", metric, environments=(env,)) for metric in ("acc", "ece")]
                    values = [summary.values(column, row) for row in rows]
                    if all(len(by_seed) == column.model_count > 0 for by_seed in values):
                        points.append([mean_and_sd(by_seed)[0] for by_seed in values])
                axes.plot(*zip(*points, strict=True), **palette.style(column.title) | {"linestyle": ""}, alpha=0.6)
            axes.set(xlabel=axis_label(Row("ood_test", "acc"), 60), ylabel=axis_label(Row("ood_test", "ece"), 60))
            set_title(figure, data)
            add_series_legend(figure, palette, 4, linestyle="")
            yield Plot(data, "A point for each test environment: its mean over seeds.", figure)
