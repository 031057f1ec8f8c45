"""The numbers in the docs are those of the records in docs/results."""

import re

import pytest
from support import REPOSITORY, plan, table

from shiftsweep.sweeps.sweep_file import find
from shiftsweep.trainables.records import Results

RESULTS = Results(REPOSITORY / "docs" / "results")
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
GENERATED = re.compile(r"<!-- shiftsweep table (.*?) -->\n(.*?)\n<!-- end -->", re.S)


@pytest.mark.parametrize("launch", RESULTS.launches(), ids=lambda launch: launch["name"])
def test_the_records_are_those_of_the_preset_as_shipped_and_a_page_shows_them(tmp_path, monkeypatch, launch):
    monkeypatch.setenv("SHIFTSWEEP_DATA", str(tmp_path))
    assert [run.key for run in plan(tmp_path, find(launch["name"]))] == [run["key"] for run in launch["runs"]]
    shown = [
        each
        for page in PAGES
        for each in GENERATED.findall(page.read_text("utf-8"))
        if each[0].split()[0] == launch["name"]
    ]
    assert shown
    for arguments, text in shown:
        assert text == table(RESULTS, *arguments.split(), "--format", "markdown")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
