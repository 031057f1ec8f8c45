"""Names that mean something in Markdown, LaTeX, HTML or a spreadsheet."""

import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from support import TINY, train
from table_support import table

from shiftsweep.analysis.report.page import write_report
from shiftsweep.analysis.report.reliability_svg import reliability_svg
from shiftsweep.analysis.summary.summarize import View
from shiftsweep.sweeps.tracking.run_content import key_part

ODD_NAMES = ["+90%", "-90%", "75°", "a_b & c", "=1+1", "<b>", "$x^{$", "[a]|*--\\", "夜", "_a/b"]


@pytest.fixture(scope="module")
def oddly_named(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("odd"), np.repeat([*ODD_NAMES, "plain"], 10)
    np.savez(
        folder / "a.npz",
        inputs=np.random.default_rng(0).normal(size=(110, 2)),
        labels=np.arange(110) % 2,
        environments=names,
    )
    text = TINY.replace("RotatedDigits: {}", "'<i>@x_1': {use: Arrays, path: a.npz, train_envs: [plain]}")
    return train(folder, text.replace("ERM: {}", "'=A&B%': {use: ERM}").replace("tiny", "'<script>#'"))


def test_odd_names_stay_text_in_every_format(oddly_named, tmp_path):
    results, [record] = oddly_named
    assert all(name in table(results, "--environments") for name in ODD_NAMES)
    rows = list(csv.DictReader(io.StringIO(table(results, "--environments", "--format", "csv"))))
    assert {row["scope"].removeprefix("'") for row in rows} >= set(ODD_NAMES)
    assert not any(row[name].startswith(tuple("=+-@")) for row in rows for name in ("scope", "algorithm", "dataset"))
    from markdown_it import MarkdownIt

    rendered = MarkdownIt().enable("table").render(table(results, "--environments", "--format", "markdown"))
    shown = [element.text for element in ElementTree.fromstring(f"<div>{rendered}</div>").iter("td")]
    assert all(f"OOD-Test Acc, {name}" in shown for name in ODD_NAMES)
    page = write_report(results, results.launches()[-1], View(), tmp_path).read_text()
    assert "&lt;b&gt;" in page
    assert page.count("<b>") == page.count("</b>") and "<i>" not in page and page.count("<script") == 1
    drawn = ElementTree.fromstring(reliability_svg(results.predictions(record["key"]))).itertext()
    assert {f"ood_test/{name}" for name in ODD_NAMES} <= set(drawn)


def test_odd_names_get_distinct_keys_that_mlflow_accepts():
    from mlflow.utils.validation import _validate_metric_name

    names = [*ODD_NAMES, "..", "90", "_90_", "x" * 300, "x" * 301]
    for name in names:
        _validate_metric_name(f"ood_test/{key_part(name)}/acc")
    assert len(set(map(key_part, names))) == len(names)
    assert key_part("art_painting") == "art_painting"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(oddly_named, trained, tmp_path, packages):
    tables = [
        table(oddly_named[0], "--format", "latex", "--environments"),
        table(trained[0], "--format", "latex", "--compare", "--floor"),
    ]
    document = [rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}", *tables, r"\end{document}"]
    (tmp_path / "t.tex").write_text("\n".join(document), encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-1500:]
