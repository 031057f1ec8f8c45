"""Accuracy against ECE in each of many test environments."""

from collections.abc import Iterator

from ..summary.rows import Row, environments_of
from ..summary.shifts import shifts_of
from ..summary.summarize import Summary
from .figure_choice import MAX_ENVIRONMENTS, FigureChoice
from .plotting import PAGE_INCHES, Plot, add_series_legend, mean_and_sd, new_figure, series_style, set_title
from .words import axis_label


def environment_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    """A shift study has figures of its own."""
    many = [
        column
        for column in summary.columns
        if len(environments_of([column], "ood_test")) > MAX_ENVIRONMENTS and not shifts_of([column])
    ]
    for data, all_columns in [] if summary.launch.is_imported else choice.data(many):
        for columns in choice.lines(summary, all_columns):
            figure, ((axes,),) = new_figure(1, 1, 2.8, PAGE_INCHES)
            for index, column in enumerate(columns):
                points = []
                for env in environments_of([column], "ood_test"):
                    rows = [Row("ood_test", metric, environments=(env,)) for metric in ("acc", "ece")]
                    values = [summary.values(column, row) for row in rows]
                    if all(len(by_seed) == column.model_count > 0 for by_seed in values):
                        points.append([mean_and_sd(by_seed)[0] for by_seed in values])
                axes.plot(*zip(*points, strict=True), **series_style(index) | {"linestyle": ""}, alpha=0.6)
            axes.set(xlabel=axis_label(Row("ood_test", "acc"), 60), ylabel=axis_label(Row("ood_test", "ece"), 60))
            set_title(figure, data)
            add_series_legend(figure, [column.title for column in columns], 4)
            yield Plot(data, "A point for each test environment: its mean over seeds.", figure)
