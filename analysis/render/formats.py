"""Grids as plain text and Markdown. Names that users chose are escaped."""

import re
import textwrap
import unicodedata
from functools import partial

from ..summary.runs import RunState
from .entries import Entry, Grid, Heading
from .layouts import PUBLISHED

TEXT_WIDTH = 120


def _width(text: str) -> int:
    """In a terminal, where a CJK character takes two columns."""
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text) if not text.isascii() else 0
    return len(text) + wide


def aligned(rows: list[list[str]], left: tuple[int, ...] = (0,)) -> list[str]:
    """A line for each row. The columns in `left` are aligned left, and the others right."""
    rows = [[re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text) for text in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, text: str) -> str:
        padding = " " * (widths[index] - _width(text))
        return text + padding if index in left else padding + text

    return ["  ".join(padded(index, text) for index, text in enumerate(row)).rstrip() for row in rows]


def as_text(grids: list[Grid], caption: str, notes: list[str]) -> str:
    blocks = ["\n".join(_text_lines(page)) for grid in grids for page in _pages(grid)]
    fill = partial(textwrap.fill, width=TEXT_WIDTH - 20, break_on_hyphens=False)
    prose = [fill(caption), *(fill(note, initial_indent="- ", subsequent_indent="  ") for note in notes)]
    return "\n\n".join([*blocks, "\n".join(prose)])


def _starred(entry: Entry) -> str:
    return entry.text + " *" * entry.bold


def _heading_lines(heading: Heading) -> tuple[str, str, str]:
    """Group, title and a qualifier such as `published`, which gets its own line to keep the column narrow."""
    name, _, qualifier = heading.title.rpartition(", ")
    return (heading.group, name, qualifier) if qualifier in (PUBLISHED, RunState.SHORT) and name else (*heading, "")


def _pages(grid: Grid) -> list[Grid]:
    """The columns, broken into pages that fit a terminal: between datasets where possible."""
    # The comparisons, whose columns are words, are never broken up.
    if len(grid.left) > 1:
        return [grid]
    room = TEXT_WIDTH - max(_width(title) for title, _ in [(grid.corner, None), *grid.rows])
    widths = [
        2
        + max(_width(text) for text in [*_heading_lines(heading), *(_starred(entries[n]) for _, entries in grid.rows)])
        for n, heading in enumerate(grid.headings)
    ]
    return grid.in_parts(widths, room)


def _text_lines(grid: Grid) -> list[str]:
    groups, titles, qualifiers = zip(*map(_heading_lines, grid.headings), strict=True)
    head = [["", *groups]] * any(groups) + [[grid.corner, *titles]] + [["", *qualifiers]] * any(qualifiers)
    lines = aligned(head + [[title, *map(_starred, entries)] for title, entries in grid.rows], grid.left)
    return [*lines[: len(head)], "-" * max(map(_width, lines)), *lines[len(head) :]]


def markdown_text(text: str) -> str:
    # An underscore inside a word is not emphasis, and `ood_test` reads better without a backslash.
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+]"
    return re.sub(special, r"\\\g<0>", " ".join(text.splitlines()))


def as_markdown(grids: list[Grid], caption: str, notes: list[str]) -> str:
    def line(texts: list[str]) -> str:
        return "| " + " | ".join(texts) + " |"

    def cell(entry: Entry) -> str:
        return f"**{markdown_text(entry.text)}**" if entry.bold else markdown_text(entry.text)

    blocks = []
    for grid in grids:
        head = [
            markdown_text(text) for text in [grid.corner, *(" ".join(heading).strip() for heading in grid.headings)]
        ]
        rule = [":--" if index in grid.left else "--:" for index in range(len(head))]
        body = [line([markdown_text(title), *map(cell, entries)]) for title, entries in grid.rows]
        blocks.append("\n".join([line(head), line(rule), *body]))
    listed = ["\n".join(f"- {markdown_text(note)}" for note in notes)] if notes else []
    return "\n\n".join([*blocks, markdown_text(caption), *listed])
