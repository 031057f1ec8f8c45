"""Grids and prose in LaTeX, for classes of one column or two. Names that users chose are escaped."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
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


class _Size(NamedTuple):
    command: str
    digits: int
    """That fit on a line."""
    line: float
    """The height of a row, in points."""


# These are of the class `article` at 10 points, whose page is smaller than most.
SIZES = [
    _Size(r"\small", 73, 11),
    _Size(r"\footnotesize", 79, 9.5),
    _Size(r"\scriptsize", 85, 8),
    _Size(r"\scriptsize\renewcommand{\arraystretch}{0.88}", 85, 7.1),
]
PAGE_HEIGHT, CAPTION_LINE_HEIGHT, RULE_HEIGHT = 545, 12, 5.5
"""In points."""
NARROW_COLUMN, WIDEST, COLUMN_GAP = 47, 110, 1.7
"""In digits: one of two columns of text, the widest table that is still legible when shrunk, and a table's gaps."""
CAPTION_LINE, LONGEST_TEXT, LONGEST_HEADING = 72, 26, 15
"""In characters."""
MAX_WAITING_FLOATS = 10
"""LaTeX stops with an error when too many are still to be placed."""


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


def comments(texts: Iterable[str]) -> str:
    return "\n".join(textwrap.fill(text, 118, initial_indent="% ", subsequent_indent="%   ") for text in texts)


def paragraph(title: str, text: str = "", items: Sequence[str] = ()) -> str:
    """Running text and lists, unlike tables, break over the pages and columns of any class."""

    def breakable(text: str) -> str:
        # A name may be longer than a narrow column.
        words = (re.findall(".{1,30}", word) for word in text.split())
        escaped = " ".join(r"\allowbreak{}".join(map(latex_text, parts)) for parts in words)
        return re.sub(r"(?<![^ (])'", "`", escaped)

    lines = [rf"\paragraph{{{title}}}", rf"{{\sloppy {breakable(text)}\par}}" if text else r"\mbox{}"]
    if items:
        lines += [r"\begin{itemize}\small\raggedright\setlength{\itemsep}{0pt}"]
        lines += [*(rf"\item {breakable(item)}" for item in items), r"\end{itemize}"]
    return "\n".join(lines) if text or items else ""


def table_floats(grids: list[Grid], caption: str, foot: str, label: str) -> str:
    """One tabular, in which each grid is a panel. Only what no page could hold goes on in further floats."""
    panels = []
    for grid in grids:
        first, *others = _column_widths(grid)
        # Without graphicx nothing shrinks, so only a grid that ends in its average is kept whole beyond the page.
        panels += grid.in_parts(others, (WIDEST if grid.title else SIZES[-1].digits) - first)
    room = PAGE_HEIGHT - CAPTION_LINE_HEIGHT * (1.5 + len(caption + foot) / CAPTION_LINE)
    width = _table_width(panels)
    sizes = [size for size in SIZES if width <= size.digits] or SIZES[-2:]
    size = next((size for size in sizes if _height(panels, size) <= room), sizes[0])
    kind = "table*" if width > NARROW_COLUMN else "table"
    lines = []
    for number, page in enumerate(_pages(panels, size, room), 1):
        heading = [rf"\caption[]{{{latex_text(caption)}}}", rf"\label{{{label}}}"]
        lines += [rf"\begin{{{kind}}}[tp]", r"\centering"]
        lines += heading if number == 1 else [rf"\tablename~\ref{{{label}}}, continued\par"]
        lines += [r"\smallskip", *_tabular(page, size)]
        lines += [rf"\par\smallskip{{\footnotesize {latex_text(foot)}\par}}"] * bool(foot and number == 1)
        lines += [rf"\end{{{kind}}}", *[r"\clearpage"] * (number % MAX_WAITING_FLOATS == 0)]
    return "\n".join(lines)


def _table_width(panels: list[Grid]) -> float:
    count = max(len(panel.headings) for panel in panels)
    padded = [[first, *[0] * (count - len(others)), *others] for first, *others in map(_column_widths, panels)]
    return sum(map(max, zip(*padded, strict=True)))


def _height(panels: list[Grid], size: _Size) -> float:
    lines, rules = 0, 1
    for panel, has_groups in zip(panels, _has_group_line(panels), strict=True):
        longest = _longest_title(panel)
        lines += max(len(_lines(title, LONGEST_HEADING)) for _, title in panel.headings)
        lines += has_groups * max(len(_lines(group, count * LONGEST_HEADING)) for group, count in panel.group_spans)
        rules += 2 + has_groups
        lines += sum(len(_lines(title, longest)) for title, _ in panel.rows)
    return lines * size.line + rules * RULE_HEIGHT


def _pages(panels: list[Grid], size: _Size, room: float) -> Iterator[list[Grid]]:
    page: list[Grid] = []
    for panel in panels:
        while panel.rows:
            count = min(len(panel.rows), int(room / size.line))
            if page and _height([*page, replace(panel, rows=panel.rows[:count])], size) > room:
                yield page
                page = []
            while count > 1 and _height([*page, replace(panel, rows=panel.rows[:count])], size) > room:
                count -= 1
            page.append(replace(panel, rows=panel.rows[:count]))
            panel = replace(panel, rows=panel.rows[count:])
    yield page


def _has_group_line(panels: list[Grid]) -> list[bool]:
    """A panel does not repeat the groups of the one above it."""
    spans = [panel.group_spans for panel in panels]
    return [any(group for group, _ in own) and own != above for own, above in zip(spans, [None, *spans], strict=False)]


def _lines(text: str, longest: int) -> list[str]:
    return textwrap.wrap(text, longest) if len(text) > longest else [text]


def _width(text: str, longest: int) -> float:
    """Roughly, in digits. pdfLaTeX prints a code point for a character that it lacks."""

    def width(character: str) -> float:
        if not (character.isascii() or character in ESCAPES or character in PDFLATEX_LETTERS):
            return 9
        is_wide = character.isupper() or character in "±+-=mw%&→@#<>▲▼"
        return 1.6 if is_wide else 0.65 if character in " .,:()[]iljt" else 1

    return max((sum(map(width, line)) for line in _lines(text, longest)), default=0)


def _longest_title(grid: Grid) -> int:
    """A row's title wraps only where the other columns need the room."""
    return max(LONGEST_TEXT, int((SIZES[0].digits - sum(_entry_widths(grid))) / 1.2))


def _column_widths(grid: Grid) -> list[float]:
    titles, longest = [grid.corner, *(title for title, _ in grid.rows)], _longest_title(grid)
    return [max(_width(title, longest) for title in titles) + COLUMN_GAP, *_entry_widths(grid)]


def _entry_widths(grid: Grid) -> list[float]:
    widths = []
    for n, (group, title) in enumerate(grid.headings):
        entries = [row[n] for _, row in grid.rows]
        cells = (_width(entry.text, len(entry.text)) * (1.15 if entry.bold else 1) for entry in entries)
        sharing = sum(heading.group == group for heading in grid.headings)
        widths.append(max(_width(title, LONGEST_HEADING), _width(group, sharing * LONGEST_HEADING) / sharing, *cells))
    return [width + COLUMN_GAP for width in widths]


def _stacked(text: str, longest: int, alignment: str) -> str:
    if len(lines := _lines(text, longest)) < 2:
        return latex_text(text)
    body = r"\\[-3pt]".join(rf"\strut {latex_text(line)}" for line in lines)
    return rf"\shortstack[{alignment}]{{{body}}}"


def _tabular(panels: list[Grid], size: _Size) -> list[str]:
    count = max(len(panel.headings) for panel in panels)
    lines = [rf"\sbox0{{{size.command}\setlength{{\tabcolsep}}{{4pt}}%", rf"\begin{{tabular}}{{l{'r' * count}}}"]
    for number, (panel, has_groups) in enumerate(zip(panels, _has_group_line(panels), strict=True)):
        lines += [r"\midrule" if number else r"\toprule", *_panel(panel, count - len(panel.headings), has_groups)]
    shrink = r"\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi"
    return [*lines, r"\bottomrule", r"\end{tabular}}%", rf"\ifdim\wd0>\linewidth{shrink}\else\usebox0\fi"]


def _panel(grid: Grid, padding: int, has_groups: bool) -> Iterator[str]:
    """A narrow panel is padded on the left, so that all averages share the last column."""

    def line(first: str, others: Iterable[str]) -> str:
        return " & ".join([first, *[""] * padding, *others]) + r" \\"

    longest = _longest_title(grid)
    if has_groups:
        spans, rules, start = [], "", 2 + padding
        for group, count in grid.group_spans:
            spans.append(rf"\multicolumn{{{count}}}{{c}}{{{_stacked(group, count * LONGEST_HEADING, 'c')}}}")
            rules, start = rules + rf"\cmidrule(lr){{{start}-{start + count - 1}}}", start + count
        yield from (line("", spans), rules)
    titles = (_stacked(title, LONGEST_HEADING, "c") for _, title in grid.headings)
    yield from (line(_stacked(grid.corner, longest, "l"), titles), r"\midrule")
    for title, entries in grid.rows:
        yield line(_stacked(title, longest, "l"), map(_number, entries))


def _number(entry: Entry) -> str:
    value = latex_text(re.sub(r"(?<![\w-])-(?=\d)", "−", entry.value))
    text, marks = rf"\textbf{{{value}}}" if entry.bold else value, " ".join(entry.marks)
    if len(marks) == 1:
        # It hangs in the gap, so that the column's numbers line up.
        return rf"{text}\rlap{{\textsuperscript{{{latex_text(marks)}}}}}"
    return f"{text} {latex_text(marks)}".rstrip()
