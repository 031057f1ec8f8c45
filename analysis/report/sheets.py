"""A grid as the page shows it: ranked, with its methods' colours, and in parts that fit a screen and paper."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...trainables.metrics.calibrators import TEMPERATURE
from ..render.entries import Entry, Grid
from ..render.layouts import PUBLISHED
from ..summary.columns import Column, unique
from ..summary.runs import RunState
from ..summary.summarize import MANY_METHODS
from .introduction import direction
from .ranking import Palette

# In pixels of the screen, which the print style scales to the paper's width.
PAGE_WIDTH, LETTER_WIDTH, PADDING = 1080, 7.4, 18
MAX_TITLE_LETTERS, MAX_WORDS_LETTERS = 45, 24
"""Longer text wraps."""


@dataclass(frozen=True)
class Line:
    title: str
    entries: Sequence[Entry]

    @cached_property
    def column(self) -> Column | None:
        """The first of the method whose line this is. None for the line of a measure."""
        columns = (entry.cell.column for entry in self.entries if entry.cell)
        return next((column for column in columns if column.title == self.title), None)

    def follows(self, other: "Line") -> bool:
        if not other.column:
            return False
        if self.column:
            return self.column.is_scaled_copy and self.title == replace(other.column, calibrator=TEMPERATURE).title
        return self.title in (f"{other.title}, {PUBLISHED}", f"{other.title}, {RunState.SHORT}")


@dataclass
class Block:
    """A line, with those that stay under it in any order: its published values, short runs and temperature."""

    lines: list[Line]
    rank: int | None = None


@dataclass(frozen=True)
class Sheet:
    grid: Grid
    blocks: list[Block]
    title: str = ""
    ranked_by: int | None = None
    """The position of a heading."""
    colours: dict[str, str] = field(default_factory=dict)

    @property
    def sorts(self) -> bool:
        """Not if its lines are of different metrics."""
        firsts = [entries[0].cell for _, entries in self.grid.rows if entries]
        return len(self.blocks) > 2 and len({cell.row.metric for cell in firsts if cell}) <= 1

    @cached_property
    def _most_signs(self) -> list[int]:
        return [max(map(_signs, column)) for column in zip(*(entries for _, entries in self.grid.rows), strict=True)]

    def missing_signs(self, heading: int, entry: Entry) -> int:
        """How many more the others under that heading have. It keeps their room, so that numbers line up."""
        return self._most_signs[heading] - _signs(entry)

    def higher_first(self, heading: int) -> bool:
        """Whether the first click sorts that column in descending order."""
        cell = next((cell for _, entries in self.grid.rows if (cell := entries[heading].cell)), None)
        return cell is not None and cell.row.loss(2) < cell.row.loss(1)


def _signs(entry: Entry) -> int:
    return sum(len(mark) == 1 for mark in entry.marks)


def sheets(grids: Sequence[Grid], palette: Palette) -> list[Sheet]:
    return [sheet for grid in grids for sheet in _sheets(grid, palette)]


def _sheets(grid: Grid, palette: Palette) -> list[Sheet]:
    blocks, made, first = _blocks(grid), [], 0
    if (lead := _ranking_column(blocks)) is not None:
        blocks = _ranked(blocks, lead)
    colours = {title: colour for title in palette.titles if (colour := palette.own_colour(title))}
    for part in grid.in_parts(*_widths(grid)) or [grid]:
        last = first + len(part.headings)
        own = [Block([Line(line.title, line.entries[first:last]) for line in each.lines], each.rank) for each in blocks]
        part = replace(part, left=tuple(n - first for n in grid.left if first < n <= last))
        ranked_by = lead - first if lead is not None and first <= lead < last else None
        made.append(Sheet(part, own, _title(part), ranked_by, colours))
        first = last
    return made


def _blocks(grid: Grid) -> list[Block]:
    blocks: list[Block] = []
    for line in (Line(*row) for row in grid.rows):
        if owner := next((block for block in blocks if line.follows(block.lines[0])), None):
            owner.lines.append(line)
        else:
            blocks.append(Block([line]))
    return blocks


def _ranking_column(blocks: list[Block]) -> int | None:
    """That of the first test measure, or of its average. Only the lines of many algorithms are ranked."""
    lines = [block.lines[0] for block in blocks]
    if len({line.column.algorithm for line in lines if line.column}) < MANY_METHODS:
        return None
    cells = {n: entry.cell for line in lines for n, entry in enumerate(line.entries) if entry.cell}
    if not (tested := sorted(n for n, cell in cells.items() if cell.row.split == "ood_test")):
        return None
    same = [n for n in tested if cells[n].row == cells[tested[0]].row]
    lead = max(same, key=lambda n: (cells[n].column.spans_datasets, cells[n].column.is_average))
    # One environment among several is no ground for a rank.
    return lead if len(same) == 1 or cells[lead].column.is_average else None


def _ranked(blocks: list[Block], lead: int) -> list[Block]:
    """Means that are printed alike share a rank. Blocks without a mean come last, and have none."""

    def loss(block: Block, rounded: bool = True) -> float | None:
        if not (cell := block.lines[0].entries[lead].cell) or cell.mean is None:
            return None
        return cell.row.loss(round(cell.mean, cell.row.decimals) if rounded else cell.mean)

    losses = [value for block in blocks if (value := loss(block)) is not None]
    for block in blocks:
        block.rank = None if (own := loss(block)) is None else 1 + sum(other < own for other in losses)
    return sorted(blocks, key=lambda block: (block.rank is None, loss(block, rounded=False) or 0))


def _widths(grid: Grid) -> tuple[list[float], float]:
    """Those of its columns, and the room for them. Headings wrap, and marks go under their value if they must."""

    def width(column: int) -> float:
        texts = [text for _, entries in grid.rows for text in (entries[column].value, *entries[column].marks)]
        longest = max(map(len, texts), default=0) + 2
        longest = min(longest, MAX_WORDS_LETTERS) if column + 1 in grid.left else longest
        words = [min(len(word) + 2, MAX_WORDS_LETTERS) for word in grid.headings[column].title.split()]
        return PADDING + LETTER_WIDTH * max([longest, *words])

    titles = min(max((len(title) for title, _ in grid.rows), default=0), MAX_TITLE_LETTERS)
    return list(map(width, range(len(grid.headings)))), PAGE_WIDTH - 3 * PADDING - LETTER_WIDTH * titles


def _title(grid: Grid) -> str:
    metrics = unique(entry.cell.row.definition for _, entries in grid.rows for entry in entries if entry.cell)
    return f"{grid.title} ({direction(metrics[0])})" if grid.title and len(metrics) == 1 else grid.title
