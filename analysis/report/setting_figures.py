"""The table's metrics against each swept setting, and against each swept option of a dataset."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ...trainables.store.launches import DRAW
from ..render.phrases import listed
from ..summary.columns import Column, by_data, titled, unique, without_added
from ..summary.rows import Row
from ..summary.summarize import Summary
from .figure_choice import FigureChoice, plotted_rows
from .plotting import (
    PAGE_INCHES,
    Plot,
    add_legend,
    axis_label,
    mean_and_sd,
    new_figure,
    plain_log_ticks,
    set_title,
    setting_label,
    wrapped,
)
from .ranking import COLOURS, DASHES, MARKERS, Palette

MAX_EVENLY_SPACED = 6
MIN_DRAWS = 8
"""Fewer points, which also differ in other settings, suggest slopes that are not there."""
Points = list[tuple[str, Column]]
"""The swept value, and the column that has it."""


class _Curves(NamedTuple):
    """What one figure draws."""

    data: str
    name: str
    lines: dict[str, Points]
    joined: bool = True
    level: Column | None = None
    """The baseline, if it was not swept."""

    @property
    def values(self) -> list[str]:
        return unique(value for line in self.lines.values() for value, _ in line)

    @property
    def columns(self) -> list[Column]:
        return [column for line in self.lines.values() for _, column in line]

    @property
    def confounders(self) -> list[str]:
        """The other settings in which the points of one line differ."""
        return unique(
            name
            for (_, first), *rest in self.lines.values()
            for _, column in rest
            for name, value in column.setting.items()
            if name not in (self.name, DRAW) and value != first.setting.get(name)
        )


def setting_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    curves = [*_variant_curves(summary, choice), *_setting_curves(summary, choice)]
    drawable = [each for each in curves if len(each.values) > 1 and any(column.usable for column in each.columns)]
    if not choice.everything:
        telling = [each for each in drawable if _can_show_a_trend(each)]
        if len(telling) < len(drawable):
            choice.omit("A setting is not drawn if it has a few random values that came with other changes.")
        drawable = telling
    for each in choice.first(drawable, "figures"):
        yield _plot(summary, each)


def _can_show_a_trend(curves: _Curves) -> bool:
    """In a grid, each value was tried with every other, so values repeat within a line."""
    sizes = [(len({value for value, _ in line}), len(line)) for line in curves.lines.values()]
    return not curves.confounders or any(count >= MIN_DRAWS or 1 < count <= points / 2 for count, points in sizes)


def _setting_curves(summary: Summary, choice: FigureChoice) -> Iterator[_Curves]:
    shown = defaultdict(list, by_data(without_added(summary.columns)))
    for data, columns in by_data(
        column for column in summary.all_settings if not (column.selection.searched or column.left_out)
    ):
        baseline = next((column for column in shown[data] if summary.baseline in (column.method, column.title)), None)
        for name in dict.fromkeys(name for column in columns for name in column.setting if name != DRAW):
            swept = [
                replace(column, runs=tuple(run.at(summary.view.at) for run in column.runs))
                for column in columns
                if name in column.setting
            ]
            algorithms = {column.algorithm for column in swept}
            # Under a protocol, the baseline is the best of its draws, and these points are single ones.
            is_comparable = not summary.launch.protocol
            level = baseline if is_comparable and baseline and baseline.algorithm not in algorithms else None
            one_each = {column.algorithm: column for column in shown[data] if column.algorithm in algorithms}
            for chosen in choice.lines(summary, list(one_each.values())):
                members = [column for column in swept if any(column.algorithm == each.algorithm for each in chosen)]
                yield _Curves(data, name, *_lines(members, name), level)


def _lines(columns: list[Column], name: str) -> tuple[dict[str, Points], bool]:
    """And whether to join their points."""
    by_rest, by_algorithm = defaultdict[str, Points](list), defaultdict[str, Points](list)
    for column in columns:
        rest = {other: value for other, value in column.setting.items() if other != name}
        by_rest[titled(column.algorithm, rest)].append((column.setting[name], column))
        by_algorithm[column.algorithm].append((column.setting[name], column))
    # Random samples differ in every setting, so no line joins them.
    joined = len(by_rest) <= len(COLOURS) and any(len(points) > 1 for points in by_rest.values())
    joined &= not any(DRAW in column.setting for column in columns)
    return by_rest if joined else by_algorithm, joined


def _variant_curves(summary: Summary, choice: FigureChoice) -> Iterator[_Curves]:
    """Nothing is selected among a dataset's variants, so these draw the table's own columns."""
    groups: dict[tuple[str, str], dict[str, Points]] = defaultdict(lambda: defaultdict(list))
    for column in without_added(summary.columns):
        for name, value in column.variant.items():
            rest = {other: text for other, text in column.variant.items() if other != name}
            data = titled(column.dataset, rest) + (f" → {column.held_out}" if column.held_out else "")
            groups[data, name][column.title].append((value, column))
    for (data, name), lines in groups.items():
        for chosen in choice.lines(summary, [points[0][1] for points in lines.values()]):
            yield _Curves(data, name, {column.title: lines[column.title] for column in chosen})


def _plot(summary: Summary, curves: _Curves) -> Plot:
    position, scale = _positions(curves.values, curves.joined)
    rows, styles = plotted_rows(summary, curves.columns), _styles(summary, curves)
    splits = len({row.split for row in rows})
    # Two or three measures fit across, with OOD-Test on top. Otherwise the splits go across.
    has_measures_across = len(rows) // splits in (2, 3)
    down = splits if has_measures_across else len(rows) // splits
    figure, grid = new_figure(down, len(rows) // down, 0.4 + 1.55 * down, PAGE_INCHES, sharex=True)
    handles: dict[str, Any] = {}
    for axes, row in zip((grid.T if has_measures_across else grid).ravel(), rows, strict=True):
        handles |= _draw_lines(axes, summary, curves, row, position, styles)
        axes.set_ylabel(axis_label(row))
        if scale == "log":
            axes.set_xscale("log")
            plain_log_ticks(axes.xaxis)
        elif scale == "category":
            is_crowded = len(position) * max(map(len, position)) > 80 / grid.shape[1]
            slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
            axes.set_xticks(list(position.values()), [wrapped(value, 20) for value in position], **slant)
    for axes in grid[-1]:
        axes.set_xlabel(setting_label(curves.name))
    set_title(figure, curves.data)
    add_legend(figure, list(handles.values()), list(handles), 4)
    caption = "Mean and SD over the seeds that ended as planned."
    if summary.launch.protocol and not any(curves.name in column.variant for column in curves.columns):
        step = "last" if summary.launch.is_imported else "training-domain"
        caption = f"Every draw that ended as planned, at its {step} step."
    if curves.confounders:
        caption += f" The points also differ in {listed(curves.confounders)}, which may be the cause of a slope."
    return Plot(f"{curves.data}: {curves.name}", caption, figure)


def _styles(summary: Summary, curves: _Curves) -> dict[str, dict[str, Any]]:
    """A line has its method's style. Further lines of one method keep its colour."""
    palette, styles, lines = Palette(summary), {}, Counter[str]()
    for title, [(_, column), *_] in curves.lines.items():
        own = [each.title for each in summary.columns if each.algorithm == column.algorithm]
        method = title if title in palette.titles else min(own, key=palette.titles.index)
        style = palette.style(method)
        if count := lines[method]:
            style["marker"] = MARKERS[(MARKERS.index(style["marker"]) + count) % len(MARKERS)]
            style["linestyle"] = DASHES[(DASHES.index(style["linestyle"]) + count) % len(DASHES)]
        styles[title] = style | ({} if curves.joined else {"linestyle": ""})
        lines[method] += 1
    return styles


def _draw_lines(
    axes: Any, summary: Summary, curves: _Curves, row: Row, position: dict[str, float], styles: dict[str, Any]
) -> dict[str, Any]:
    """Returns the legend's handles."""
    handles = {}
    for title, line in curves.lines.items():
        scored = [(value, summary.values(column, row)) for value, column in line]
        if points := sorted((position[value], *mean_and_sd(values)) for value, values in scored if values):
            handles[title] = axes.errorbar(*zip(*points, strict=True), elinewidth=0.6, **styles[title]).lines[0]
    if curves.level and (values := summary.values(curves.level, row)):
        mean, sd = mean_and_sd(values)
        colour = Palette(summary).style(curves.level.title)["color"]
        handles[curves.level.title] = axes.axhline(mean, color=colour, linestyle=":", linewidth=0.9)
        if len(values) > 1:
            axes.axhspan(mean - sd, mean + sd, color=colour, alpha=0.1, linewidth=0)
    return handles


def _positions(values: list[str], is_grid: bool) -> tuple[dict[str, float], str]:
    """Each value's place on the x axis, and that axis's scale."""
    try:
        numbers = {value: float(value) for value in sorted(values, key=float)}
    except ValueError:
        return {value: index for index, value in enumerate(values)}, "category"
    # Spaced evenly, two random draws that are nearly equal would seem far apart.
    if is_grid and len(values) <= MAX_EVENLY_SPACED:
        return {value: index for index, value in enumerate(numbers)}, "category"
    low, high = min(numbers.values()), max(numbers.values())
    return numbers, "log" if low > 0 and high / low > 20 else "linear"
