"""The report's reliability diagrams: one for each environment, with a line for each column."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from ..stats.calibration import Bins, accuracy_range, mean_over_runs
from ..summary.columns import Column, by_data, shift_groups
from ..summary.runs import ScoredRun, SplitEnv, has_logits
from ..summary.summarize import Summary
from .figure_choice import MAX_DATA_IN_FULL, FigureChoice, environment_title
from .plotting import BANDS, MAX_BANDS, Plot, add_series_legend, new_figure, plain_log_ticks, set_title
from .ranking import Palette
from .reliability_svg import diagrams, in_drawing_order

MAX_BINS_DRAWN = 30


def reliability_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    caption, all_data = _caption(summary), choice.data([] if summary.launch.is_imported else summary.columns)
    for _, all_columns in all_data:
        for columns in choice.lines(summary, all_columns):
            series = _series(summary, columns)
            for split in dict.fromkeys(split for split, _ in in_drawing_order(series)):
                if split != "ood_test" and len(all_data) > MAX_DATA_IN_FULL and not choice.everything:
                    choice.omit("Only test environments are drawn.")
                    continue
                # A shift study has dozens of environments, so only each shift's standard severity is drawn.
                standard = {env for envs in shift_groups(columns).values() for env in envs if split == "ood_test"}
                envs = [env for each, env in series if each == split and (not standard or env in standard)]
                for env in choice.environments({env: _mean_error(series[split, env]) for env in envs}):
                    title = environment_title(columns[0], split, env)
                    yield Plot(title, caption, _figure(title, series[split, env], columns, Palette(summary)))


def _series(summary: Summary, columns: list[Column]) -> dict[SplitEnv, dict[int, list[Bins]]]:
    """Each run's bins, under its column's position."""
    bin_count = min(summary.view.estimator.bins, MAX_BINS_DRAWN)
    series: dict[SplitEnv, dict[int, list[Bins]]] = defaultdict(lambda: defaultdict(list))
    for index, column in enumerate(columns):
        for top_labels in summary.top_labels(column):
            for split_env, bins in diagrams(top_labels, bin_count).items():
                series[split_env][index].append(bins)
    return series


def _mean_error(series: dict[int, list[Bins]]) -> float:
    """The ECE of the diagram's bins, over all its runs."""
    runs = [bins for each in series.values() for bins in each]
    return fmean(np.nansum(bins.counts * np.abs(bins.accuracy - bins.confidence)) / bins.counts.sum() for bins in runs)


def _caption(summary: Summary) -> str:
    caption = f"On the diagonal, confidence matches accuracy, and under it a model is overconfident. {BANDS}"

    def is_left_out(run: ScoredRun, column: Column) -> bool:
        return not has_logits(summary.results, run) and summary.scorer.top_labels(run, column.calibrator) is None

    left_out = [
        f"{len(keys)} on {data}"
        for data, columns in by_data(summary.columns)
        if (keys := {run.key for column in columns for run in column.usable if is_left_out(run, column)})
    ]
    return f"{caption} Runs without saved logits are left out: {', '.join(left_out)}." if left_out else caption


def _figure(title: str, series: dict[int, list[Bins]], columns: list[Column], palette: Palette) -> Figure:
    figure, ((top,), (bottom,)) = new_figure(2, 1, 3.0, sharex=True, height_ratios=(3, 1))
    top.plot((0, 1), (0, 1), color="#bbbbbb", linewidth=0.8)
    least = 1.0
    for index, runs in series.items():
        mean, (lowest, highest), style = mean_over_runs(runs), accuracy_range(runs), palette.style(columns[index].title)
        filled, colour = mean.filled, style["color"]
        top.plot(mean.confidence[filled], mean.accuracy[filled], **style)
        if len(series) <= MAX_BANDS:
            top.fill_between(mean.confidence[filled], lowest[filled], highest[filled], color=colour, alpha=0.15, lw=0)
        left_edges, bin_width = mean.spans()
        least = min(least, left_edges[filled].min(), lowest[filled].min())
        bar_width = 0.9 * bin_width / len(columns)
        bottom.bar(
            left_edges + 0.05 * bin_width + index * bar_width, mean.counts, bar_width, align="edge", color=colour
        )
    top.set(ylabel="Accuracy", xlim=(least - 0.02, 1.02), ylim=(least - 0.02, 1.02))
    bottom.set(xlabel="Confidence", ylabel="Examples", yscale="log", ylim=(0.5, None))
    plain_log_ticks(bottom.yaxis)
    bottom.minorticks_off()
    set_title(figure, title)
    add_series_legend(figure, palette)
    return figure
