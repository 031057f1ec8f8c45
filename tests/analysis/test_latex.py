"""A paper's table and its appendix, compiled in classes of one column and of two."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from published.manual import RESULTS
from support import TINY
from table_support import table, with_values

from shiftsweep.analysis.render.wording import ADVICE

EACH = "RotatedDigits: {angles: [0, 15, 30, 45], test_envs: each}"
SECOND = "\n  Other: {use: RotatedDigits, angles: [0, 5], test_envs: each}"
ENTRY = r"[\d.]+ ± [\d.]+"


def sweep(folder, methods, datasets=EACH, name="M", extra="", lost=lambda run: False):
    text = TINY.replace("RotatedDigits: {}", datasets) + extra
    text += "".join(f"  {name}{n}: {{use: ERM, l2: {n}}}\n" for n in range(1, methods))
    random = np.random.default_rng(0)

    def value(run):
        return None if lost(run) else random.normal(80 if run.algorithm == f"{name}1" else 60, 0.5)

    return with_values(folder, text, value, "seeds=[0, 1, 2]")


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    new = tmp_path_factory.mktemp
    marked = "  MTL: {best: ood_test/acc}\n  Fishr: {warmup_steps: 50, lr: {grid_search: [1, 2]}}\n"
    return {
        "many": sweep(new("many"), 29),
        "marked": sweep(new("marked"), 3, extra=marked, lost=lambda run: (run.algorithm, run.seed) == ("Fishr", 1)),
        "datasets": sweep(new("datasets"), 6, EACH + SECOND),
        "long": sweep(new("long"), 30, "RotatedDigits: {}", "A method whose name is longer than a column is wide "),
    }


def latex(results, *arguments):
    return table(results, *arguments, "--format", "latex")


def entries(text):
    return sorted(re.findall(ENTRY, text.replace(r"$\pm$", "±")))


def assert_is_a_paper_s_table(source):
    [caption] = re.findall(r"\\caption\[]\{(.*)\}", source)
    assert (source.count(r"\begin{tabular}"), len(caption.split()) <= 60) == (1, True)
    assert [text for text in [*ADVICE.values(), "--notes", "--compare"] if text in source] == []


@pytest.mark.parametrize("name", ["many", "marked"])
def test_one_tabular_has_every_entry_and_the_average(sweeps, name):
    assert_is_a_paper_s_table(source := latex(sweeps[name]))
    assert entries(source) == entries(table(sweeps[name]))
    assert source.count(r"& 45 & Average \\") == 2


@pytest.mark.parametrize("name", sorted({launch.name for launch in RESULTS.launches()}))
def test_each_published_sweep_gives_one(name):
    assert_is_a_paper_s_table(latex(RESULTS, name))


def test_every_mark_is_explained_and_an_oracle_is_named(sweeps, caplog):
    printed = "\n".join(line for line in latex(sweeps["marked"]).splitlines() if not line.startswith("%"))
    needed = ["Oracle selection for MTL", "Provisional", "better than ERM", "k of n", "test inputs", "during warm-up"]
    assert [text for text in needed if text not in printed] == []
    assert ADVICE["warmup"] in caplog.text
    assert "significantly" not in latex(sweeps["marked"], "--only", "ERM", "--only", "M2")


def test_a_comparison_stays_on_one_line(sweeps):
    assert latex(sweeps["datasets"], "--compare").count(r"& Pairs & Difference & 95\% interval & Holm p") == 3 * 2


def test_with_several_datasets_their_environments_are_in_the_appendix(sweeps):
    assert_is_a_paper_s_table(source := latex(sweeps["datasets"]))
    assert len(entries(source)) == 6 * 3 * 2
    assert entries(latex(sweeps["datasets"], "--notes")) == entries(table(sweeps["datasets"]))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(("columns", "packages"), [("onecolumn", "booktabs,graphicx"), ("twocolumn", "booktabs")])
def test_tables_and_appendices_fit_the_page(sweeps, tmp_path, columns, packages):
    tables = [latex(results, "--notes", "--compare", "--label", name) for name, results in sweeps.items()]
    wide = ["--layout", "columns", "--environments"]
    tables += [latex(sweeps["long"], *wide), latex(RESULTS, "table1", "--notes")]
    assert entries(tables[-2]) == entries(table(sweeps["long"], *wide))
    start = rf"\documentclass[{columns}]{{article}}\usepackage{{{packages}}}\begin{{document}}"
    body = "\n\\clearpage\n".join(tables)
    (tmp_path / "t.tex").write_text("\n".join([start, body, r"\end{document}"]), encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert (done.returncode, re.findall("Overfull.*|Float too large.*", done.stdout)) == (0, [])
    labels = re.findall(r"newlabel\{(.*?)\}", (tmp_path / "t.aux").read_text())
    assert {*sweeps, "tab:tiny", "tab:table1"} <= set(labels) and len(set(labels)) == len(labels)
