"""What a reader sees of the report, in a real browser on a laptop's screen."""

import json

import pytest
from browser import SCREEN, browser_page
from published.manual import RESULTS
from support import TINY
from table_support import invented, table

from shiftsweep.sweeps.cli import main

# For each entry: its row's label, its heading with the group above it, its text, and whether it is in sight.
READ_TABLE = """table => {
    const texts = row => [...row.cells].flatMap(cell => Array(cell.colSpan).fill(cell.innerText));
    const [groups, titles] = [...table.tHead.rows].map(texts);
    return [...table.tBodies[0].rows].flatMap(row => [...row.cells].slice(1).map((cell, index) => {
        const box = cell.getBoundingClientRect();
        const seen = cell.contains(document.elementFromPoint(box.right - 12, box.top + box.height / 2));
        const text = cell.innerText + (cell.querySelector("b") ? " *" : "");
        return [row.cells[0].innerText, groups[index + 1], titles[index + 1], text, seen];
    }));
}"""
SPLITS = {"id_train": "ID-Train", "id_valid": "ID-Valid", "ood_test": "OOD-Test"}
METRICS = {"acc": ("Acc", 1), "ece": ("ECE", 2)}


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def open_report(page, results, sweep, out, *arguments):
    assert main(["report", sweep, "--results", str(results.root), "--out", str(out), *arguments]) == 0
    page.goto((out / "index.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == SCREEN["width"]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def on_the_first_screen(page):
    entries = page.locator("#table table").first.evaluate(READ_TABLE)
    assert [entry for entry in entries if not entry[-1]] == []
    return {tuple(labels): text for *labels, text, _ in entries}


def expected(results, sweep, *arguments):
    """Dataset, algorithm, split, metric, and the text that the table's JSON implies."""
    for cell in json.loads(table(results, sweep, "--format", "json", *arguments))["cells"]:
        metric, decimals = METRICS[cell["metric"]]
        mark = {"better": " ▲", "worse": " ▼", None: ""}[cell["verdict"]]
        text = f"{cell['mean']:.{decimals}f} ± {cell['std']:.{decimals}f}{mark}" if cell["n"] else None
        yield cell["dataset"], cell["algorithm"], SPLITS[cell["split"]], metric, text


def test_table1_shows_the_table_s_numbers_and_the_temperature_on_pacs(page, tmp_path):
    open_report(page, RESULTS, "table1", tmp_path)
    seen = on_the_first_screen(page)
    cells = [*expected(RESULTS, "table1")]
    cells += [
        cell
        for cell in expected(RESULTS, "table1", "--temperature", "ERM")
        if cell[:2] == ("PACS", "ERM + temperature")
    ]
    assert {labels: text for labels, text in seen.items() if "published" not in labels[2]} == {
        (f"{split} {metric}", dataset, algorithm): text for dataset, algorithm, split, metric, text in cells
    }
    assert "left out for RotatedMNIST" in page.locator(".warnings").inner_text()


def test_penalty_weight_shows_all_its_settings_and_then_the_curve(page, tmp_path):
    open_report(page, RESULTS, "penalty-weight", tmp_path)
    cells = expected(RESULTS, "penalty-weight")
    assert on_the_first_screen(page) == {
        (algorithm, split, metric): text for _, algorithm, split, metric, text in cells
    }
    assert page.locator("h2").all_inner_texts()[:2] == ["Differences", "Swept settings"]
    curve = page.get_by_alt_text("Swept settings").bounding_box()
    assert curve["y"] < 2 * SCREEN["height"] and curve["width"] > SCREEN["width"] / 2


def test_thirty_algorithms_fit_the_screen_and_a_wider_table_keeps_its_labels(page, tmp_path):
    text = TINY.replace("datasets:", "datasets:\n  Other: {use: RotatedDigits, test_envs: [0]}")
    text += "".join(
        f"  A method with a name as long as this, number {n}: {{use: ERM, lr: {n + 1}}}\n" for n in range(29)
    )
    results = invented(tmp_path, [40 + (7 * n) % 53 for n in range(120)], "seeds=[0, 1]", text=text)
    open_report(page, results, "tiny", tmp_path / "rows")
    assert on_the_first_screen(page) == {
        (algorithm, f"{split} {metric}", dataset): text
        for dataset, algorithm, split, metric, text in expected(results, "tiny", "--average")
        if split == "OOD-Test"
    }

    open_report(page, results, "tiny", tmp_path / "columns", "--layout", "columns", "--row", "ood_test/acc")
    box, label = page.locator("#table .scroll"), page.locator("#table tbody th")
    before = label.bounding_box()
    assert box.evaluate("box => (box.scrollLeft = 5000, box.scrollLeft)") == 5000
    assert label.bounding_box() == pytest.approx(before, abs=1)
