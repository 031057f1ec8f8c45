"""The plot of differences: each method's from the baseline, with its interval, best first."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

from matplotlib.lines import Line2D

from ..render.entries import number
from ..summary.columns import grouped, unique
from ..summary.comparisons import Comparison
from ..summary.rows import Row
from ..summary.summarize import Summary
from .figure_choice import FigureChoice
from .plotting import PAGE_INCHES, Plot, add_legend, measure, new_figure, set_title, wrapped
from .ranking import Palette

MAX_LINES, MAX_LINES_OF_ALL_DATASETS, MAX_PANELS = 40, 16, 3
LINE_INCHES = 0.15
LABEL_WIDTH, PAGE_CHARACTERS = 44, 112
FAR, MIN_LINES_TO_CLIP = 4, 3
"""The axis ends at FAR times the reach of a typical interval, if a method is worse even than that."""
GREY = "#555555"
SIGNIFICANT, NOT_SIGNIFICANT, NOT_TESTED = "Significant", "Not significant", "Not tested"
MARKS: dict[str, dict[str, Any]] = {
    SIGNIFICANT: {"marker": "o"},
    NOT_SIGNIFICANT: {"marker": "o", "markerfacecolor": "white"},
    NOT_TESTED: {"marker": "x"},
}
CAPTION = "Bars are 95% intervals over seeds."
CORRECTED = " The tests also allow for comparing several methods, so a bar may miss 0 and not be significant."
Line = tuple[str, str, str, str, str]
"""The dataset, held-out environment, method, part of the split and baseline of one line of the plot."""


def difference_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    wanted = [pair for pair in summary.comparisons if choice.everything or not pair.is_descriptive]
    wanted.sort(key=lambda pair: not pair.cell.column.spans_datasets)
    shown = list(grouped((pair.cell.column.data.dataset, pair) for pair in wanted).values())
    if len(_lines(wanted)) <= MAX_LINES_OF_ALL_DATASETS:
        shown = [wanted]
    for comparisons in choice.first([part for each in shown for part in _parts(each)], "plots"):
        yield _plot(comparisons, Palette(summary))


def _line(comparison: Comparison) -> Line:
    column, row = comparison.cell.column, comparison.cell.row
    part = row.scope if row.environments else None
    return column.data.dataset, column.held_out or "", column.title, part or "", comparison.baseline.column.title


def _lines(comparisons: Sequence[Comparison]) -> list[Line]:
    """Those on the same data are together, with the best in the first panel on top."""
    lines, lead = unique(map(_line, comparisons)), _panels(comparisons)[:1]
    places = unique((line[0], line[1], line[3]) for line in lines)
    losses = {_line(pair): -_better(pair) * pair.difference.mean for pair in comparisons if _panel(pair) in lead}
    return sorted(lines, key=lambda line: (places.index((line[0], line[1], line[3])), losses.get(line, math.inf)))


def _better(comparison: Comparison) -> int:
    """The sign of a better difference, or 0 if that depends on the side of zero that the scores are on."""
    loss = comparison.cell.row.loss
    return 0 if loss(1) == loss(-1) else 1 if loss(1) < loss(-1) else -1


def _panel(comparison: Comparison) -> Row:
    row = comparison.cell.row
    return Row(row.split, row.metric, own=row.own) if row.environments else replace(row, named=False)


def _panels(comparisons: Sequence[Comparison]) -> list[Row]:
    """In the table's order, which a column with a temperature lacks the start of."""
    return list(dict.fromkeys(map(_panel, sorted(comparisons, key=lambda pair: pair.cell.column.is_scaled_copy))))


def _parts(comparisons: list[Comparison]) -> list[list[Comparison]]:
    """The comparisons of each figure."""
    lines = {line: index // MAX_LINES for index, line in enumerate(_lines(comparisons))}
    rows = _panels(comparisons)
    across = 2 if len(rows) == MAX_PANELS + 1 else MAX_PANELS
    parts = defaultdict(list)
    for comparison in comparisons:
        parts[lines[_line(comparison)], rows.index(_panel(comparison)) // across].append(comparison)
    return list(parts.values())


def _plot(comparisons: list[Comparison], palette: Palette) -> Plot:
    lines, rows = _lines(comparisons), _panels(comparisons)
    datasets, held_out, _, _, baselines = (set(names) for names in zip(*lines, strict=True))
    single = {_line(pair) for pair in comparisons if pair.difference.n == 1}
    labels = [_label(line, len(datasets) > 1, len(held_out) > 1, len(baselines) > 1, line in single) for line in lines]
    line_inches = LINE_INCHES + 0.13 * max(label.count("\n") for label in labels)
    width = max(
        12, (PAGE_CHARACTERS - max(len(text) for label in labels for text in label.split("\n"))) // len(rows) - 4
    )
    titles = [wrapped(measure(row) + " (points)" * row.definition.percent, width) for row in rows]
    text_inches = 1.05 + 0.13 * max(text.count("\n") for text in titles)
    figure, (panels,) = new_figure(1, len(rows), text_inches + line_inches * len(lines), PAGE_INCHES, sharey=True)
    for axes, row, title in zip(panels, rows, titles, strict=True):
        _draw(axes, [(lines.index(_line(pair)), pair) for pair in comparisons if _panel(pair) == row], palette)
        axes.set_title(title)
    panels[0].set_yticks(range(len(lines)), labels)
    panels[0].set_ylim(len(lines) - 0.4, -0.6)
    name = lines[0][0] if len(datasets) == 1 else "All datasets"
    name += " datasets" * all(pair.cell.column.spans_datasets for pair in comparisons)
    place = f", {lines[0][1]}" if len(held_out) == 1 and lines[0][1] else ""
    set_title(figure, f"{name}{place}: each method minus {lines[0][4] if len(baselines) == 1 else 'its baseline'}")
    kinds = [kind for kind in MARKS if kind in map(_kind, comparisons)]
    add_legend(figure, [Line2D([], [], color=GREY, linestyle="", **MARKS[kind]) for kind in kinds], kinds, len(kinds))
    return Plot(
        name, CAPTION + CORRECTED * any(pair.is_inconclusive and pair.family > 1 for pair in comparisons), figure
    )


def _kind(comparison: Comparison) -> str:
    return (
        NOT_TESTED if comparison.adjusted_p is None else SIGNIFICANT if comparison.is_significant else NOT_SIGNIFICANT
    )


def _draw(axes: Any, placed: list[tuple[int, Comparison]], palette: Palette) -> None:
    better, comparisons = _better(placed[0][1]), [pair for _, pair in placed]
    reach = _reach(comparisons, better)
    for position, comparison in placed:
        difference, colour = comparison.difference, palette.own_colour(comparison.cell.column.title) or GREY
        style = {"color": colour, "markersize": 4, **MARKS[_kind(comparison)]}
        if -better * difference.mean > reach:
            axes.plot(-better * reach, position, **style | {"marker": "<" if better > 0 else ">"})
            text, side = (
                number(difference.mean, comparison.cell.row.decimals, signed=True).replace("-", "−"),
                {"va": "center"},
            )
            side["ha"] = "left" if better > 0 else "right"
            axes.annotate(text, (-better * reach, position), (5 * better, 0), textcoords="offset points", **side)
            continue
        if difference.interval:
            axes.plot(difference.interval, [position, position], color=colour)
        axes.plot(difference.mean, position, **style)
    axes.axvline(0, color="black", linewidth=0.6, zorder=1)
    if reach < math.inf:
        axes.set_xlim(**{"left" if better > 0 else "right": -1.06 * better * reach})
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    axes.set_xlabel({1: "Right of 0 is better →", -1: "← Left of 0 is better", 0: "Difference"}[better])


def _reach(comparisons: list[Comparison], better: int) -> float:
    """How far the axis goes on the worse side, so that one bad method does not squeeze the others onto zero."""
    own = [pair.difference for pair in comparisons if not pair.cell.column.is_scaled_copy]
    extents = [extent for each in own if (extent := max(map(abs, each.interval or [each.mean])))]
    if len(extents) < MIN_LINES_TO_CLIP:
        return math.inf
    reach = FAR * median_low(extents)
    if all(-better * pair.difference.mean <= reach for pair in comparisons):
        return math.inf
    near = [pair.difference for pair in comparisons if -better * pair.difference.mean <= reach]
    needed = max(-better * end for each in near for end in each.interval or [each.mean])
    return min(reach, max(1.5 * needed, reach / 2))


def _label(line: Line, with_dataset: bool, with_held_out: bool, with_baseline: bool, has_one_seed: bool) -> str:
    dataset, held_out, method, part, baseline = line
    data = " → ".join(filter(None, [dataset * with_dataset, held_out * with_held_out]))
    text = f"{data}: " * bool(data) + method + f", {part}" * bool(part) + " (one seed)" * has_one_seed
    return "\n".join(wrapped(each, LABEL_WIDTH) for each in [text, *[f"vs {baseline}"] * with_baseline])
