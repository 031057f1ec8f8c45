"""The plot of differences: each comparison of `--compare`, with its interval."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from matplotlib.lines import Line2D

from ..summary.comparisons import Comparison, Verdict
from ..summary.rows import Row
from ..summary.summarize import Summary
from .figure_choice import FigureChoice
from .plotting import COLOURS, PAGE_INCHES, Plot, add_legend, measure, new_figure, set_title, wrapped

MAX_LINES, MAX_LINES_OF_ALL_DATASETS, MAX_PANELS = 40, 16, 3
LINE_INCHES = 0.15
LABEL_WIDTH, PAGE_CHARACTERS = 44, 112
STYLES: dict[Verdict | None, dict[str, Any]] = {
    Verdict.BETTER: {"color": COLOURS[0], "marker": "o"},
    Verdict.WORSE: {"color": COLOURS[1], "marker": "s"},
    None: {"color": "#555555", "marker": "o", "markerfacecolor": "white"},
}
MEANINGS = {Verdict.BETTER: "Better", Verdict.WORSE: "Worse", None: "Not established"}
CAPTION = (
    "The mean difference, with its 95% interval over seeds. A filled mark also holds after the "
    "correction for making many comparisons. A mark has no interval if it has one seed, or if all its seeds agree."
)
Line = tuple[str, str, str, str, str]
"""The dataset, held-out environment, method, part of the split and baseline of one line of the plot."""


def difference_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    by_dataset: dict[str, list[Comparison]] = defaultdict(list)
    if len(_lines(summary.comparisons)) <= MAX_LINES_OF_ALL_DATASETS:
        by_dataset[""] += summary.comparisons
    else:
        for comparison in sorted(summary.comparisons, key=lambda pair: not pair.cell.column.spans_datasets):
            by_dataset[comparison.cell.column.data.dataset].append(comparison)
    parts = [part for comparisons in by_dataset.values() for part in _parts(_overall(comparisons, choice))]
    for comparisons in choice.first(parts, "plots"):
        yield _plot(comparisons)


def _line(comparison: Comparison) -> Line:
    column, row = comparison.cell.column, comparison.cell.row
    part = row.scope if row.environments else None
    return column.data.dataset, column.held_out or "", column.title, part or "", comparison.baseline.column.title


def _lines(comparisons: Sequence[Comparison]) -> list[Line]:
    """Those of one dataset are together."""
    lines = list(dict.fromkeys(map(_line, comparisons)))
    datasets = list(dict.fromkeys(line[0] for line in lines))
    return sorted(lines, key=lambda line: datasets.index(line[0]))


def _panel(comparison: Comparison) -> Row:
    row = comparison.cell.row
    return Row(row.split, row.metric, own=row.own) if row.environments else replace(row, named=False)


def _panels(comparisons: list[Comparison]) -> list[Row]:
    """In the table's order, which a column with a temperature lacks the start of."""
    return list(dict.fromkeys(map(_panel, sorted(comparisons, key=lambda pair: pair.cell.column.is_scaled_copy))))


def _overall(comparisons: list[Comparison], choice: FigureChoice) -> list[Comparison]:
    """Where the lines are too many, those of averages and whole splits."""
    if choice.everything or len(_lines(comparisons)) <= MAX_LINES:
        return comparisons
    averages = [pair for pair in comparisons if pair.cell.column.is_average] or comparisons
    overall = [pair for pair in averages if not pair.cell.row.environments] or averages
    if len(overall) < len(comparisons):
        choice.omit("Single environments are left out of the plot. Their differences are among the verdicts.")
    return overall


def _parts(comparisons: list[Comparison]) -> list[list[Comparison]]:
    """The comparisons of each figure."""
    lines = {line: index // MAX_LINES for index, line in enumerate(_lines(comparisons))}
    rows = _panels(comparisons)
    across = 2 if len(rows) == MAX_PANELS + 1 else MAX_PANELS
    parts = defaultdict(list)
    for comparison in comparisons:
        parts[lines[_line(comparison)], rows.index(_panel(comparison)) // across].append(comparison)
    return list(parts.values())


def _plot(comparisons: list[Comparison]) -> Plot:
    lines, rows = _lines(comparisons), _panels(comparisons)
    datasets, _, _, _, baselines = (set(names) for names in zip(*lines, strict=True))
    labels = [_label(line, len(datasets) > 1, len(baselines) > 1) for line in lines]
    line_inches = LINE_INCHES + 0.13 * max(label.count("\n") for label in labels)
    width = max(
        12, (PAGE_CHARACTERS - max(len(text) for label in labels for text in label.split("\n"))) // len(rows) - 4
    )
    titles = [wrapped(measure(row), width) for row in rows]
    units = [wrapped("Difference" + " (percentage points)" * row.definition.percent, width) for row in rows]
    text_inches = 1.05 + 0.13 * sum(max(text.count("\n") for text in texts) for texts in (titles, units))
    figure, (panels,) = new_figure(1, len(rows), text_inches + line_inches * len(lines), PAGE_INCHES, sharey=True)
    for comparison in comparisons:
        axes, position = panels[rows.index(_panel(comparison))], lines.index(_line(comparison))
        difference, style = comparison.difference, STYLES[comparison.verdict]
        if difference.interval:
            axes.plot(difference.interval, [position, position], color=style["color"])
        axes.plot(difference.mean, position, markersize=4, **style)
    for axes, title, unit in zip(panels, titles, units, strict=True):
        axes.axvline(0, color="black", linewidth=0.6, zorder=1)
        axes.grid(axis="y", color="#eeeeee")
        axes.set_axisbelow(True)
        axes.set(title=title, xlabel=unit)
    panels[0].set_yticks(range(len(lines)), labels)
    panels[0].set_ylim(len(lines) - 0.4, -0.6)
    name = lines[0][0] if len(datasets) == 1 else "All datasets"
    set_title(figure, f"{name}: each method minus {lines[0][4] if len(baselines) == 1 else 'its baseline'}")
    handles = [Line2D([], [], **STYLES[verdict]) for verdict in MEANINGS]
    add_legend(figure, handles, list(MEANINGS.values()), len(MEANINGS))
    return Plot(name, CAPTION, figure)


def _label(line: Line, with_dataset: bool, with_baseline: bool) -> str:
    dataset, held_out, method, part, baseline = line
    data = " → ".join(filter(None, [dataset * with_dataset, held_out]))
    text = f"{data}: " * bool(data) + method + f", {part}" * bool(part)
    return "\n".join(wrapped(each, LABEL_WIDTH) for each in [text, *[f"vs {baseline}"] * with_baseline])
