"""The figures on acting on a confidence: the coverage of conformal sets, and risk when the model may abstain."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...trainables.metrics import SPLITS
from ..stats.decisions import risk_at, risk_curve
from ..summary.columns import Column
from ..summary.decisions import CONFORMAL, COVERAGE
from ..summary.rows import SPLIT_TITLES, Row, environments_of
from ..summary.summarize import Summary
from .figure_choice import MAX_DATA_IN_FULL, FigureChoice
from .plotting import (
    BANDS,
    MAX_BANDS,
    PAGE_INCHES,
    Plot,
    add_series_legend,
    mean_and_sd,
    new_figure,
    set_title,
    wrapped,
)
from .ranking import Palette

HELD_OUT = [split for split in reversed(SPLITS) if split != "id_train"]
ANSWERED = np.arange(5, 101)
"""In percent. Below that, a curve rests on a handful of examples."""
MAX_LINES = 12
"""For one split, in a figure of conformal sets."""
ABSTENTION_CAPTION = (
    "Each model answers only its most confident examples. Lower is better, and on a flat curve confidence is no guide. "
    + BANDS
)
CONFORMAL_CAPTION = "Mean and SD over seeds. Left of the line, the sets hold the label less often than was promised."
Curves = dict[str, list[np.ndarray]]
"""By a column's title, the risk of each of its models."""


def abstention_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    """A panel for each split, or for each of a dataset's many held-out environments."""
    # A temperature hardly changes which examples are the most confident, so its line would hide the other.
    unscaled = [column for column in summary.columns if not column.is_scaled_copy]
    all_data = choice.data([] if summary.launch.is_imported else unscaled)
    in_full = choice.everything or len(all_data) <= MAX_DATA_IN_FULL
    figures: dict[tuple[str, int], dict[str, Curves]] = defaultdict(dict)
    for data, all_columns in all_data:
        for part, columns in enumerate(choice.lines(summary, all_columns)):
            curves, first = _risk_curves(summary, columns), columns[0]
            for split in (split for split in HELD_OUT if split in curves):
                if in_full or not first.held_out:
                    figures[data, part][SPLIT_TITLES[split]] = curves[split]
                elif split == "ood_test":
                    figures[first.data.dataset, part][f"{SPLIT_TITLES[split]} {first.held_out}"] = curves[split]
                else:
                    choice.omit("Only test environments are drawn.")
    for (name, _), panels in figures.items():
        yield _abstention_plot(name, panels, Palette(summary))


def _abstention_plot(name: str, panels: dict[str, Curves], palette: Palette) -> Plot:
    figure, (across,) = new_figure(1, len(panels), 2.2, PAGE_INCHES, sharey=True)
    for axes, (title, curves) in zip(across, panels.items(), strict=True):
        for index, (method, runs) in enumerate(curves.items()):
            style, lowest, highest = palette.style(method), np.min(runs, axis=0), np.max(runs, axis=0)
            axes.plot(ANSWERED, np.mean(runs, axis=0), markevery=(index, 19), **style)
            if len(curves) <= MAX_BANDS:
                axes.fill_between(ANSWERED, lowest, highest, color=style["color"], alpha=0.12, linewidth=0)
        axes.set(title=wrapped(title, 80 // len(panels)), xlabel="Answered (%)", xlim=(0, 101))
    across[0].set(ylabel="Errors among the answers (%)", ylim=(0, None))
    set_title(figure, name)
    add_series_legend(figure, palette, 4)
    return Plot(name, ABSTENTION_CAPTION, figure)


def _risk_curves(summary: Summary, columns: list[Column]) -> dict[str, Curves]:
    """By split."""
    curves: dict[str, Curves] = defaultdict(lambda: defaultdict(list))
    for column in columns:
        for top_labels in summary.top_labels(column):
            for split in top_labels.keys() & set(HELD_OUT):
                risks = [risk_at(risk_curve(*pair), ANSWERED) for pair in top_labels[split].values()]
                curves[split][column.title].append(100 * np.mean(risks, axis=0))
    return curves


def conformal_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    if not (level := summary.view.conformal):
        return
    with_sets = [column for column in summary.columns if summary.values(column, _row(summary, COVERAGE, "ood_test"))]
    for data, all_columns in choice.data(with_sets):
        for columns in choice.lines(summary, all_columns):
            lines = [(split, env) for split in HELD_OUT for env in _environments(summary, columns, split, choice)]
            labels = [wrapped(f"{SPLIT_TITLES[split]} {env}", 36) for split, env in lines]
            height = max(0.2, 0.06 * len(columns), 0.14 * max(label.count("\n") + 1 for label in labels))
            figure, (panels,) = new_figure(1, 2, 0.8 + height * len(lines), PAGE_INCHES, sharey=True)
            for axes, metric in zip(panels, CONFORMAL, strict=True):
                _draw(axes, summary, columns, [_row(summary, metric, *line) for line in lines])
            panels[0].axvline(100 * level, color="black", linewidth=0.8, zorder=1)
            panels[0].set_yticks(range(len(lines)), labels)
            panels[0].set(xlabel=f"Coverage (%), where {100 * level:.10g} is promised", ylim=(len(lines) - 0.5, -0.5))
            panels[1].set(xlabel="Classes in a set, on average", xlim=(0, None))
            set_title(figure, data)
            add_series_legend(figure, Palette(summary), 4, linestyle="")
            yield Plot(
                data, CONFORMAL_CAPTION + " An ensemble is drawn without bars." * bool(summary.ensembles), figure
            )


def _row(summary: Summary, metric: str, split: str, env: str | None = None) -> Row:
    return Row(
        split, metric, environments=None if env is None else (env,), own=summary.scorer.decisions.metrics[metric]
    )


def _environments(summary: Summary, columns: list[Column], split: str, choice: FigureChoice) -> list[str]:
    names = environments_of(columns, split)
    if choice.everything or len(names) <= MAX_LINES:
        return names
    choice.omit(f"Of a split's many environments, the {MAX_LINES} with the least coverage are drawn.")
    coverage = {env: sum(summary.values(columns[0], _row(summary, COVERAGE, split, env))) for env in names}
    return sorted(names, key=coverage.__getitem__)[:MAX_LINES]


def _draw(axes: Any, summary: Summary, columns: list[Column], rows: list[Row]) -> None:
    palette = Palette(summary)
    for index, column in enumerate(columns):
        points = [mean_and_sd(summary.values(column, row) or [np.nan]) for row in rows]
        means, deviations = zip(*points, strict=True)
        positions = np.arange(len(rows)) + 0.7 * ((index + 0.5) / len(columns) - 0.5)
        style = palette.style(column.title) | {"linestyle": "", "elinewidth": 0.6}
        axes.errorbar(means, positions, xerr=deviations, **style)
    axes.set_yticks(np.arange(len(rows) - 1) + 0.5, minor=True)
    axes.tick_params(axis="y", which="minor", length=0)
    axes.grid(axis="y", which="minor", color="#eeeeee")
