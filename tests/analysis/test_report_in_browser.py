"""What a reader sees of the report, in a real browser on a laptop's screen."""

import json
import shutil

import pytest
from browser import SCREEN, browser_page
from published.manual import RESULTS
from support import TINY
from table_support import invented, table

from shiftsweep.sweeps.cli import main

# For each entry: its row's label, the group above its heading, its heading, and its text.
READ_TABLES = """tables => tables.flatMap(table => {
    const texts = row => [...row.cells].flatMap(cell => Array(cell.colSpan).fill(cell.innerText));
    const [titles, groups] = [...table.tHead.rows].map(texts).reverse();
    return [...table.querySelectorAll("tbody td:not(.rank)")].map(cell => [
        cell.parentNode.querySelector("th").innerText, groups?.[cell.cellIndex], titles[cell.cellIndex], cell.innerText,
    ]);
})"""
# Those that stick out of the page, or that hide some of their content.
CUT_OFF = """[...document.body.querySelectorAll("*")].filter(each =>
    each.getBoundingClientRect().right > document.body.getBoundingClientRect().right + 1
    || getComputedStyle(each).overflow !== "visible" && each.tagName !== "IMG"
).map(each => each.outerHTML.slice(0, 80))"""
SPLITS = {"id_train": "ID-Train", "id_valid": "ID-Valid", "ood_test": "OOD-Test"}
METRICS = {"acc": ("Acc", 1), "ece": ("ECE", 2)}
A4_PIXELS = 703
"""Between the margins."""
LONG = "A method with a name as long as this, number {}"


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


@pytest.fixture(scope="module")
def thirty(tmp_path_factory):
    text = TINY.replace("datasets:", "datasets:\n  Other: {use: RotatedDigits, test_envs: [0]}")
    text += "".join(f"  {LONG.format(n)}: {{use: ERM, lr: {n + 1}}}\n" for n in range(29))
    values = [5 + (7 * n) % 89 for n in range(60)]
    return invented(tmp_path_factory.mktemp("thirty"), values + [v + 1 for v in values], "seeds=[0, 1]", text=text)


def open_report(page, results, sweep, out, *arguments):
    """The page alone, as if it had been mailed."""
    assert main(["report", sweep, "--results", str(results.root), "--out", str(out / "report"), *arguments]) == 0
    page.goto(shutil.copyfile(out / "report/index.html", out / "mailed.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == SCREEN["width"]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def shown(page):
    return {tuple(labels): text for *labels, text in page.locator("#table table").evaluate_all(READ_TABLES)}


def expected(results, sweep, *arguments):
    """Dataset, algorithm, split, metric, and the text that the table's JSON implies."""
    for cell in json.loads(table(results, sweep, "--format", "json", *arguments))["cells"]:
        metric, decimals = METRICS[cell["metric"]]
        mark = {"better": " ▲", "worse": " ▼", None: ""}[cell["verdict"]]
        text = f"{cell['mean']:.{decimals}f} ± {cell['std']:.{decimals}f}{mark}" if cell["n"] else None
        yield cell["dataset"], cell["algorithm"], SPLITS[cell["split"]], metric, text


def test_table1_opens_with_the_experiment_its_verdict_and_the_table_s_numbers(page, tmp_path):
    open_report(page, RESULTS, "table1", tmp_path)
    cells = [*expected(RESULTS, "table1")]
    cells += [
        cell
        for cell in expected(RESULTS, "table1", "--temperature", "ERM")
        if cell[:2] == ("PACS", "ERM + temperature")
    ]
    assert {labels: text for labels, text in shown(page).items() if "published" not in labels[2]} == {
        (f"{split} {metric}", dataset, algorithm): text for dataset, algorithm, split, metric, text in cells
    }
    printed = " ".join(table(RESULTS, "table1").split())
    assert [each in printed for each in page.locator("#verdicts p").all_inner_texts()] == [True] * 4
    for part in ("#experiment", "#verdicts", "#terms", ".warnings", "#table table"):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < SCREEN["height"], part
    assert "Lower is better" in page.locator("#terms").inner_text()
    assert len(page.inner_text("body").split()) < 700


def test_penalty_weight_shows_all_its_settings_and_then_the_curve(page, tmp_path):
    open_report(page, RESULTS, "penalty-weight", tmp_path)
    cells = expected(RESULTS, "penalty-weight")
    assert shown(page) == {(algorithm, split, metric): text for _, algorithm, split, metric, text in cells}
    assert page.locator("h2").all_inner_texts() == ["Differences", "Swept settings", "More"]
    curve = page.get_by_alt_text("Swept settings").bounding_box()
    assert curve["y"] < 2 * SCREEN["height"] and curve["width"] > SCREEN["width"] / 2


def test_thirty_methods_are_ranked_by_their_average_and_sort_by_any_column(page, thirty, tmp_path):
    open_report(page, thirty, "tiny", tmp_path)
    cells = [cell for cell in expected(thirty, "tiny", "--average") if cell[2] == "OOD-Test"]
    assert shown(page) == {(method, f"{split} {metric}", data): text for data, method, split, metric, text in cells}

    def column(dataset):
        texts = [text for labels, text in shown(page).items() if labels[1:] == ("OOD-Test Acc", dataset)]
        return [float(text.split()[0]) for text in texts]

    averages = column("Average of 2")
    assert averages == sorted(averages, reverse=True)
    ranks = list(map(int, page.locator("#table table").first.locator("td.rank").all_inner_texts()))
    assert ranks == [1 + averages.index(each) for each in averages]
    for best_first in (True, False):
        page.locator("#table").get_by_role("button", name="Other").first.click()
        assert column("Other") == sorted(column("Other"), reverse=best_first)
    page.locator("#table").get_by_role("button", name="Rank").first.click()
    assert column("Average of 2") == averages


def test_a_wide_table_is_whole_on_the_screen_and_on_paper(page, thirty, tmp_path):
    open_report(page, thirty, "tiny", tmp_path, "--layout", "columns", "--row", "ood_test/acc")
    assert len(shown(page)) == 3 * 30 and page.locator("details.section[open]").count() == 0
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0 and page.evaluate(CUT_OFF) == []
    try:
        page.emulate_media(media="print")
        page.set_viewport_size(SCREEN | {"width": A4_PIXELS})
        assert page.evaluate(CUT_OFF) == [] and page.evaluate("document.documentElement.scrollWidth") == A4_PIXELS
    finally:
        page.emulate_media(media="screen")
        page.set_viewport_size(SCREEN)
