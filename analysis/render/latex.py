"""Grids as LaTeX tables that fit the page. Names that users chose are escaped."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .entries import Entry, Grid

ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": r"\textendash{}",
    "▲": r"$\bigtriangleup$",
    "▼": r"$\bigtriangledown$",
    "‡": r"$\ddagger$",
    "§": r"\S{}",
    "→": r"$\to$",
    "°": r"\textdegree{}",
    "×": r"$\times$",
    "√": r"$\surd$",
}
PDFLATEX_LETTERS = set("àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßčšžłÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝČŠŽŁ")

# Sizes are those of the class `article` at 10 points, whose page is smaller than most.
FONT_SIZES = {"small": (73, 1), "footnotesize": (79, 0.87), "scriptsize": (85, 0.75)}
"""The digits that fit on a line, and a line's height as a share of those in PAGE_LINES."""
COLUMN_GAP = 1.5
"""In digits."""
PAGE_LINES = 46
CAPTION_LINE, NOTE_LINE = 66, 85
"""In characters, as are the two below."""
LONGEST_TEXT, LONGEST_HEADING = 26, 15
MAX_WAITING_FLOATS = 10
"""LaTeX stops with an error when too many are still to be placed."""


class _Block(NamedTuple):
    """What stays on one page."""

    source: list[str]
    lines: float


def latex_text(text: str) -> str:
    def convert(character: str) -> str:
        if character in ESCAPES or not character.isprintable():
            return ESCAPES.get(character, " ")
        if character.isascii() or character in PDFLATEX_LETTERS:
            return character
        # XeLaTeX and LuaLaTeX take the character; pdfLaTeX would stop at it.
        return rf"\ifdefined\Umathchar {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"

    # Two hyphens would join into a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(convert, text)))


def default_label(sweep: str) -> str:
    return "tab:" + (re.sub(r"[^A-Za-z0-9]+", "-", sweep).strip("-") or "results")


def as_latex(grids: list[Grid], caption: str, notes: list[str], label: str) -> str:
    """A wide grid is broken between its columns, and a long table goes on in further floats."""
    heading = [rf"\caption[]{{{latex_text(caption)}}}", rf"\label{{{label}}}", r"\smallskip"]
    continued = _Block([rf"\tablename~\ref{{{label}}}, continued\par\smallskip"], 2)
    floats = [[_Block(heading, 2 + 1.1 * len(caption) / CAPTION_LINE)]]
    room = PAGE_LINES - min(floats[0][0].lines, PAGE_LINES / 2)
    for block in [*_tabulars(grids, room), *map(_note, notes)]:
        if sum(each.lines for each in [*floats[-1], block]) > PAGE_LINES:
            floats.append([continued])
        floats[-1].append(block)
    lines = ["% Needs booktabs. With graphicx, it also shrinks to a column that is narrower than an article's."]
    for number, blocks in enumerate(floats, 1):
        lines += [r"\begin{table}[htbp]", r"\centering", r"\setlength{\tabcolsep}{3pt}"]
        lines += [*(line for block in blocks for line in block.source), r"\end{table}"]
        lines += [r"\clearpage"] * (number % MAX_WAITING_FLOATS == 0)
    return "\n".join(lines)


def _note(text: str) -> _Block:
    # Wrapping breaks a name that is longer than the line.
    broken = " ".join(textwrap.wrap(text, CAPTION_LINE, break_on_hyphens=False))
    source = rf"{{\footnotesize\raggedright\hangindent=1em {latex_text(broken)}\par}}"
    return _Block([source], 0.9 * -(-len(text) // NOTE_LINE))


def _tabulars(grids: list[Grid], room: float) -> Iterator[_Block]:
    """Each fits the line, and has at most `room` lines. All have one font size."""
    parts = []
    for grid in map(_with_whole_titles, grids):
        first, *others = _column_widths(grid)
        parts += grid.in_parts(others, FONT_SIZES["scriptsize"][0] - first)
    widest = max(sum(_column_widths(part)) for part in parts)
    size = next((name for name, (digits, _) in FONT_SIZES.items() if widest <= digits), "scriptsize")
    _, line_height = FONT_SIZES[size]
    for part in parts:
        longest = _longest_title(part)
        head = 2.5 + max(len(_lines(title, LONGEST_HEADING)) for _, title in part.headings)
        head += max(len(_lines(group, count * LONGEST_HEADING)) for group, count in part.group_spans)
        start, height = 0, head
        for index, (title, entries) in enumerate(part.rows):
            words = [_lines(entry.text, LONGEST_TEXT) for n, entry in enumerate(entries, 1) if n in part.left]
            lines = max(map(len, [_lines(title, longest), *words]))
            if index > start and (height + lines) * line_height > room:
                yield _Block(_tabular(replace(part, rows=part.rows[start:index]), size, longest), height * line_height)
                start, height = index, head
            height += lines
        yield _Block(_tabular(replace(part, rows=part.rows[start:]), size, longest), height * line_height)


def _with_whole_titles(grid: Grid) -> Grid:
    """A second column of words is part of a row's name, which each part of a broken grid has to repeat."""
    if 1 not in grid.left:
        return grid
    rows = [(f"{title}, {entries[0].text}", entries[1:]) for title, entries in grid.rows]
    return replace(grid, headings=grid.headings[1:], rows=rows, left=tuple(n - 1 for n in grid.left if n))


def _lines(text: str, longest: int) -> list[str]:
    return textwrap.wrap(text, longest) if len(text) > longest else [text]


def _width(text: str, longest: int) -> float:
    """Roughly, in digits. pdfLaTeX prints a code point for a character that it lacks."""

    def width(character: str) -> float:
        if not (character.isascii() or character in ESCAPES or character in PDFLATEX_LETTERS):
            return 9
        is_wide = character.isupper() or character in "±+-=mw%&→@#<>"
        return 1.6 if is_wide else 0.65 if character in " .,:()[]iljt" else 1

    return max((sum(map(width, line)) for line in _lines(text, longest)), default=0)


def _longest_title(grid: Grid) -> int:
    """A row's title wraps only where the other columns need the room."""
    return max(LONGEST_TEXT, int((FONT_SIZES["small"][0] - sum(_entry_widths(grid))) / 1.2))


def _column_widths(grid: Grid) -> list[float]:
    titles, longest = [grid.corner, *(title for title, _ in grid.rows)], _longest_title(grid)
    return [max(_width(title, longest) for title in titles) + COLUMN_GAP, *_entry_widths(grid)]


def _entry_widths(grid: Grid) -> list[float]:
    widths = []
    for n, (group, title) in enumerate(grid.headings):
        entries = [row[n] for _, row in grid.rows]
        longest = LONGEST_TEXT if n + 1 in grid.left else max(len(entry.text) for entry in entries)
        cells = (_width(entry.text, longest) * (1.15 if entry.bold else 1) for entry in entries)
        sharing = sum(heading.group == group for heading in grid.headings) if len(group) <= LONGEST_HEADING else 1
        widths.append(max(_width(title, LONGEST_HEADING), _width(group, LONGEST_HEADING) / sharing, *cells))
    return [width + COLUMN_GAP for width in widths]


def _stacked(text: str, longest: int, position: str, alignment: str) -> str:
    if len(lines := _lines(text, longest)) < 2:
        return latex_text(text)
    body = r"\\".join(map(latex_text, lines))
    return rf"\begin{{tabular}}[{position}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _tabular(grid: Grid, size: str, longest_title: int) -> list[str]:
    def line(texts: list[str]) -> str:
        return " & ".join(texts) + r" \\"

    def cell(index: int, entry: Entry) -> str:
        if index in grid.left:
            return _stacked(entry.text, LONGEST_TEXT if index else longest_title, "t", "l")
        text = latex_text(re.sub(r"(?<![\w-])-(?=\d)", "−", entry.text))
        return rf"\textbf{{{text}}}" if entry.bold else text

    columns = "".join("l" if index in grid.left else "r" for index in range(len(grid.headings) + 1))
    lines = [rf"\sbox0{{\{size}\begin{{tabular}}{{{columns}}}", r"\toprule"]
    if any(group for group, _ in grid.headings):
        spans, rules, start = [""], "", 2
        for group, count in grid.group_spans:
            spans.append(rf"\multicolumn{{{count}}}{{c}}{{{_stacked(group, count * LONGEST_HEADING, 'b', 'c')}}}")
            rules, start = rules + rf"\cmidrule(lr){{{start}-{start + count - 1}}}", start + count
        lines += [line(spans), rules]
    titles = [_stacked(title, LONGEST_HEADING, "b", columns[n]) for n, (_, title) in enumerate(grid.headings, 1)]
    lines += [line([_stacked(grid.corner, longest_title, "b", "l"), *titles]), r"\midrule"]
    lines += [line([cell(*pair) for pair in enumerate([Entry(title), *entries])]) for title, entries in grid.rows]
    shrink = r"\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi"
    ending = [r"\bottomrule", r"\end{tabular}}%", rf"\ifdim\wd0>\linewidth{shrink}\else\usebox0\fi", r"\par\medskip"]
    return lines + ending
