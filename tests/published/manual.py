"""The manual's pages, their fenced blocks and their generated tables.

A generated part stands between `<!-- shiftsweep table ARGUMENTS -->` or `<!-- reference NAME -->`, and `<!-- end -->`.
`make refill-docs` writes them all.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from published import generated_reference
from support import REPOSITORY
from table_support import table

from shiftsweep.trainables.store.results import Results

DOCS = REPOSITORY / "docs"
README = REPOSITORY / "README.md"
PAGES = [README, REPOSITORY / "CHANGELOG.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("*/*.md"))]
RESULTS = Results(DOCS / "results")
GENERATED = re.compile(r"(?P<opening><!-- shiftsweep table (?P<arguments>[^\n]*) -->\n).*?<!-- end -->", re.S)
REFERENCE = re.compile(r"(?P<opening><!-- reference (?P<arguments>[^\n]*) -->\n).*?<!-- end -->", re.S)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def launches(self):
        """Whether it is Python that starts a sweep, and so belongs to the end-to-end tests."""
        return self.language == "python" and "sweeps.run(" in self.text


def blocks(*languages, pages=PAGES):
    """The fenced and indented blocks of these languages, or all of them."""
    found = [
        Block(page, token.map[0] + 1, token.info, token.content)
        for page in pages
        for token in MarkdownIt().parse(page.read_text("utf-8"))
        if token.type in ("fence", "code_block")
    ]
    return [block for block in found if not languages or block.language in languages]


def refilled(text):
    """A page's text, with every generated table as the records in docs/results or the code give it."""

    def refill(match):
        printed = table(RESULTS, *shlex.split(match["arguments"]), "--format", "markdown")
        return f"{match['opening']}\n{printed}\n\n<!-- end -->"

    def describe(match):
        name, *arguments = match["arguments"].split()
        return f"{match['opening']}\n{getattr(generated_reference, name)(*arguments)}\n\n<!-- end -->"

    return REFERENCE.sub(describe, GENERATED.sub(refill, text))


if __name__ == "__main__":
    for page in PAGES:
        if (text := refilled(page.read_text("utf-8"))) != page.read_text("utf-8"):
            page.write_text(text, "utf-8")
            print(page.relative_to(REPOSITORY))
