"""The README's sweep and the tutorial run as shown, and print what the pages say that they print."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from published.manual import DOCS, README, blocks
from support import REPOSITORY, flat

NUMBER = re.compile(r"\d+(?:\.\d+)?")
RENDERED_OUTPUT = re.compile(r"<!-- output -->\n(.*?)<!-- end -->", re.S)


def output_of(command, folder):
    """All that the command prints, as it would in the activated environment."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_shell(shell_blocks, folder):
    return output_of(["bash", "-e", "-c", "".join(block.text for block in shell_blocks)], folder)


def agree(shown, printed):
    """The same words, and numbers that differ by no more than another processor's rounding would make them."""
    if NUMBER.sub("0", flat(shown)) != NUMBER.sub("0", flat(printed)):
        return False
    return numbers(printed) == pytest.approx(numbers(shown), abs=0.2)


def numbers(line):
    """Without the estimate of the seeds needed, which a small change in the scores can move by several."""
    return [float(number) for number in NUMBER.findall(re.sub(r"about \d+ seeds", "", line))]


def lines_not_printed(shown, output):
    lines = [line for text in shown for line in text.splitlines() if line.strip("- ")]
    assert lines
    return [line for line in lines if not any(agree(line, printed) for printed in output.splitlines())]


def test_the_readme_s_sweep_runs_as_shown(tmp_path):
    installation, sweep, command, table = blocks(pages=[README])
    assert "make quickstart" in installation.text
    (tmp_path / "sweep.yaml").write_text(sweep.text)
    output = run_shell([command], tmp_path)
    assert lines_not_printed([table.text], output) == [], output
    assert "oracle" not in output


def test_the_tutorial_runs_as_shown(tmp_path):
    page, example = DOCS / "tutorial.md", Path("examples", "own-study")
    shutil.copytree(
        REPOSITORY / example, tmp_path / "clone" / example, ignore=shutil.ignore_patterns("images", "results")
    )
    output = run_shell(blocks("sh", pages=[page]), tmp_path / "clone")
    shown = [block.text for block in blocks("text", pages=[page])] + RENDERED_OUTPUT.findall(page.read_text("utf-8"))
    assert lines_not_printed(shown, output) == [], output
    assert "45 runs, 18 already finished" in output
    assert r"\caption" in (tmp_path / "my-study" / "table.tex").read_text("utf-8")
    assert list((tmp_path / "my-study" / "report" / "figures").glob("*.pdf"))


@pytest.mark.parametrize("block", [block for block in blocks("python") if block.launches], ids=str)
def test_a_python_block_that_launches_a_sweep_runs(tmp_path, block):
    assert "OOD-Test ECE" in output_of([sys.executable, "-c", block.text], tmp_path)
