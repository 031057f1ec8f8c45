"""Grids as plain text and Markdown. Names that users chose are escaped."""

import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..summary.runs import RunState
from .entries import Entry, Grid, Heading
from .layouts import PUBLISHED

TEXT_WIDTH = 120


def _width(text: str) -> int:
    """In a terminal, where a CJK character takes two columns."""
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text) if not text.isascii() else 0
    return len(text) + wide


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def aligned(rows: list[list[str]], left: tuple[int, ...] = (0,)) -> list[str]:
    """A line for each row. The columns in `left` are aligned left, and the others right."""
    rows = [list(map(_printable, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, text: str) -> str:
        padding = " " * (widths[index] - _width(text))
        return text + padding if index in left else padding + text

    return ["  ".join(padded(index, text) for index, text in enumerate(row)).rstrip() for row in rows]


class Prose(NamedTuple):
    """What follows the grids."""

    verdicts: list[str]
    method_line: str
    warnings: list[str]
    method: str = ""
    """Empty unless the notes were asked for, as are the fields below."""
    details: Sequence[str] = ()
    settings: Mapping[str, Sequence[str]] = {}


def as_text(grids: list[Grid], prose: Prose) -> str:
    def filled(texts: Sequence[str], lead: str = "") -> list[str]:
        wrapper = textwrap.TextWrapper(TEXT_WIDTH, lead, "  " * bool(lead), break_on_hyphens=False)
        return [wrapper.fill(_printable(text)) for text in texts if text]

    paragraphs = [
        *(_text_lines(page) for grid in grids for page in _pages(grid)),
        filled(prose.verdicts),
        filled([prose.method_line + " Details: --notes" * (not prose.details)]) + filled(prose.warnings, "! "),
        filled([prose.method]),
        filled(prose.details, "- "),
        *([f"{title}:", *filled(lines, "- ")] for title, lines in prose.settings.items()),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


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
    has_shared_group = len(grid.group_spans) == 1
    widths = [
        2 + max(map(_width, _text_column(heading, [row[n] for _, row in grid.rows])[has_shared_group:]))
        for n, heading in enumerate(grid.headings)
    ]
    return grid.in_parts(widths, room)


def _text_column(heading: Heading, entries: list[Entry]) -> list[str]:
    """The three lines of its heading, and its entries. Marks hang to the right, so that the numbers line up."""
    tails = [entry.text.removeprefix(entry.value) for entry in entries]
    room = max(map(len, tails))
    texts = [entry.value + tail.ljust(room) for entry, tail in zip(entries, tails, strict=True)]
    widest = max(map(len, texts))
    return [*(line + " " * max(0, min(room, widest - _width(line))) for line in _heading_lines(heading)), *texts]


def _text_lines(grid: Grid) -> list[str]:
    columns = [_text_column(heading, [row[n] for _, row in grid.rows]) for n, heading in enumerate(grid.headings)]
    titles = ["", "" if grid.title else grid.corner, "", *(title for title, _ in grid.rows)]
    groups, names, qualifiers, *body = map(list, zip(titles, *columns, strict=True))
    # A group that all columns share is said once, above them.
    title = grid.title or (grid.headings[0].group if len(grid.group_spans) == 1 else "")
    head = (
        [groups] * (not title and any(map(str.strip, groups)))
        + [names]
        + [qualifiers] * any(map(str.strip, qualifiers))
    )
    lines = aligned(head + body, grid.left)
    rule = "-" * max(map(_width, lines))
    return [*[_printable(title)] * bool(title), *lines[: len(head)], rule, *lines[len(head) :]]


def markdown_text(text: str) -> str:
    # An underscore inside a word is not emphasis, and `ood_test` reads better without a backslash.
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+]"
    return re.sub(special, r"\\\g<0>", " ".join(text.splitlines()))


def as_markdown(grids: list[Grid], prose: Prose) -> str:
    def line(texts: list[str]) -> str:
        return "| " + " | ".join(texts) + " |"

    def cell(entry: Entry) -> str:
        if not entry.bold:
            return markdown_text(entry.text)
        return " ".join([f"**{markdown_text(entry.value)}**", *map(markdown_text, entry.marks)])

    def items(texts: Sequence[str]) -> str:
        return "\n".join(f"- {markdown_text(text)}" for text in texts)

    blocks = []
    for grid in grids:
        head = [
            markdown_text(text) for text in [grid.corner, *(" ".join(heading).strip() for heading in grid.headings)]
        ]
        rule = [":--" if index in grid.left else "--:" for index in range(len(head))]
        body = [line([markdown_text(title), *map(cell, entries)]) for title, entries in grid.rows]
        blocks.append("\n".join([line(head), line(rule), *body]))
    blocks += [*map(markdown_text, [*prose.verdicts, prose.method_line]), items(prose.warnings)]
    blocks += [markdown_text(prose.method), items(prose.details)]
    blocks += [f"{title}:\n\n{items(lines)}" for title, lines in prose.settings.items()]
    return "\n\n".join(filter(None, blocks))
