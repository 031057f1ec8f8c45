"""Figures over the course of training: the curves, and ECE at matched accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from ...trainables.metrics.definitions import Parts
from ...trainables.store.records import HistoryPoint, StoredStop
from ..summary.columns import Column, without_added
from ..summary.rows import Row
from ..summary.summarize import Summary
from .figure_choice import FigureChoice, plotted_rows
from .plotting import PAGE_INCHES, Plot, add_series_legend, axis_label, mean_and_sd, new_figure, set_title
from .ranking import Palette

OOD_ACC, OOD_ECE = Row("ood_test", "acc"), Row("ood_test", "ece")
MAX_ACROSS = 4


def curve_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    for data, all_columns in choice.data(without_added(summary.columns)):
        for columns in choice.lines(summary, all_columns):
            histories = [[summary.results.history(run.key) for run in column.runs if run.key] for column in columns]
            if any(history for runs in histories for history in runs):
                yield _curve_plot(summary, data, columns, histories)


def _curve_plot(summary: Summary, data: str, columns: list[Column], histories: list[list[list[HistoryPoint]]]) -> Plot:
    points = [point for runs in histories for history in runs for point in history]
    rows = [row for row in plotted_rows(summary, columns) if any(_curve([point], row) for point in points)]
    terms = [name for name in ("risk", "penalty") if any(name in point.training for point in points)]
    panels: list[Row | str] = [*rows, *terms]
    # Each split has its own rows of panels.
    splits = len({row.split for row in rows}) or 1
    down = splits * -(-len(panels) // (splits * MAX_ACROSS))
    across = -(-len(panels) // down)
    figure, grid = new_figure(down, across, 1.8 * down, PAGE_INCHES)
    all_axes, palette = list(grid.T.ravel()), Palette(summary)
    for axes, name in zip(all_axes, panels, strict=False):
        for column, runs in zip(columns, histories, strict=True):
            for history in runs:
                _draw_curve(axes, history, name, palette.style(column.title))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.set(xlabel="Step", ylabel=axis_label(name) if isinstance(name, Row) else f"Training {name}")
    for axes in all_axes[len(panels) :]:
        axes.remove()
    set_title(figure, data)
    add_series_legend(figure, palette, 4)
    caption = "A line for each seed. It scores a sample, where ECE reads higher, and its last mark the whole split."
    if summary.launch.protocol:
        caption = "A line for each trial's chosen draw, through all its steps."
    if any(row.parts != Parts.ENVIRONMENTS for row in rows):
        caption += " Each group has a sample of its own."
    if _stop_rules(columns):
        caption += " The stop rule reads the whole split, so a line can cross its threshold and go on."
    return Plot(data, caption, figure)


def _draw_curve(axes: Any, history: list[HistoryPoint], name: Row | str, style: dict[str, Any]) -> None:
    """The line joins only points that score the same examples, since ECE falls with their number."""
    if not (scored := [point for point in history if _curve([point], name)]):
        return
    line = [point for point in scored if _examples(point, name) == _examples(scored[0], name)]
    axes.plot(
        *zip(*_curve(line, name), strict=True), **style | {"marker": "" if line[1:] else "."}, linewidth=0.8, alpha=0.85
    )
    axes.plot(*_curve(scored[-1:], name)[0], **style, alpha=0.85)


def _examples(point: HistoryPoint, name: Row | str) -> float:
    if isinstance(name, str):
        return 0
    return sum(values.get("n", 0) for values in point.scores.get(name.parts.entry(name.split), {}).values())


def _curve(history: list[HistoryPoint], name: Row | str) -> list[tuple[int, float]]:
    """Text names a term of the loss."""
    if isinstance(name, str):
        return [(point.step, point.training[name]) for point in history if name in point.training]
    return [(point.step, value) for point in history if (value := name.value(point.scores)) is not None]


def matched_accuracy_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    single, palette = [column for column in summary.columns if not column.ensemble], Palette(summary)
    for data, all_columns in choice.data(single if _has_record_at(single) else []):
        for columns in choice.lines(summary, all_columns) if _has_record_at(all_columns) else []:
            figure, ((axes,),) = new_figure(1, 1, 2.4)
            for column in columns:
                if points := _threshold_points(summary, column):
                    (x, x_sd), (y, y_sd) = np.array(points).transpose(1, 2, 0)
                    axes.errorbar(x, y, y_sd, x_sd, elinewidth=0.6, **palette.style(column.title))
            axes.set(xlabel=axis_label(OOD_ACC), ylabel=axis_label(OOD_ECE, 30))
            set_title(figure, data)
            add_series_legend(figure, palette)
            caption = "Lower is better. A point for each threshold that every seed passed. Bars: SD over seeds."
            yield Plot(data, caption, figure)


def _has_record_at(columns: Sequence[Column]) -> bool:
    return any(stop.record_at for stop in _stop_rules(columns))


def _threshold_points(summary: Summary, column: Column) -> list[list[tuple[float, float]]]:
    """For each threshold, the mean and SD of accuracy and then of ECE."""
    # The column's own runs may already stand at the milestone of `--at`.
    as_read = {run.key: run for setting in summary.all_settings for run in setting.runs}
    points = []
    for name in next((run.milestone_names for run in column.runs if run.is_finished), []):
        runs = [as_read[run.key].at(name) for run in column.runs]
        values = [summary.values(replace(column, runs=tuple(runs)), row) for row in (OOD_ACC, OOD_ECE)]
        # A point over only the seeds that got this far would not compare with its neighbours.
        if all(len(by_seed) == len(runs) for by_seed in values):
            points.append([mean_and_sd(by_seed) for by_seed in values])
    return points


def _stop_rules(columns: Sequence[Column]) -> list[StoredStop]:
    return [stop for column in columns if column.spec and (stop := column.spec.stop)]
