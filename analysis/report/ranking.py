"""The order of a sweep's methods from best to worst, and the colour that each keeps throughout the report."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from ..summary.columns import unique
from ..summary.summarize import Summary

# Okabe and Ito's colours, which readers with any common colour blindness tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv<>PX"
DASHES = ("-", "--", "-.", ":")
LINES_AMONG_MANY = 6


def best_first(summary: Summary) -> list[str]:
    """The columns' titles, by their first OOD-Test measure. Those that lack some of the data come after the others."""
    cells, scores = summary.cells_by_column(), defaultdict[str, dict[str, list[float]]](lambda: defaultdict(list))
    for column in summary.columns:
        own = scores[column.title]
        lead = next((cell for cell in cells[column.key] if cell.row.split == "ood_test"), None)
        if lead and lead.mean is not None:
            own[column.data.dataset].append(lead.row.loss(lead.mean))

    def rank(title: str) -> tuple[int, float]:
        by_dataset = scores[title].values()
        return -sum(map(len, by_dataset)), fmean(map(fmean, by_dataset)) if by_dataset else 0

    return sorted(scores, key=rank)


class Palette:
    """With more methods than colours, the baseline and the leaders get the first ones, and others share them."""

    def __init__(self, summary: Summary) -> None:
        self.titles = unique(column.title for column in sorted(summary.columns, key=lambda each: each.is_added))
        self.own = len(self.titles)
        """How many have a colour to themselves."""
        if self.own > len(COLOURS):
            baseline = next(each.title for each in summary.columns if summary.baseline in (each.method, each.title))
            added = {column.title for column in summary.columns if column.is_scaled_copy}
            self.titles = unique([baseline, *sorted(best_first(summary), key=added.__contains__)])
            self.own = max(LINES_AMONG_MANY, count if (count := self.own - len(added)) <= len(COLOURS) else 0)

    def style(self, title: str) -> dict[str, Any]:
        """Colour, marker and dashes all differ, so that a figure also survives grey print."""
        index = self.titles.index(title)
        return {
            "color": COLOURS[index and 1 + (index - 1) % (len(COLOURS) - 1)],
            "marker": MARKERS[index % len(MARKERS)],
            "linestyle": DASHES[index % len(DASHES)],
            "label": title,
        }

    def own_colour(self, title: str) -> str | None:
        return self.style(title)["color"] if title in self.titles[: self.own] else None
