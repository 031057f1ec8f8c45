"""Every block of code in the manual works. Those that start a launch run in tests/end_to_end/test_manual.py."""

import inspect
import re
import runpy
import shlex
import shutil
from itertools import dropwhile, groupby

import numpy as np
import pytest
import yaml
from PIL import Image
from published.manual import DOCS, PAGES, blocks
from support import REPOSITORY, TINY, blobs, plan, train

from shiftsweep.datasets.base import Dataset
from shiftsweep.sweeps.cli.commands import _parser
from shiftsweep.sweeps.config.sweep_file import PRESETS, find
from shiftsweep.trainables.adaptation import Adapter
from shiftsweep.trainables.algorithms import Algorithm
from shiftsweep.trainables.models import Model, hub

EXAMPLE = REPOSITORY / "examples" / "own-study"
SCRIPTS = [(EXAMPLE / name).read_text() for name in ("worst_errors.py", "reload_model.py")]
"""They read the tutorial's results, so the test of the whole tutorial runs them."""
MINIMAL = {"datasets": "{RotatedDigits: {}}", "algorithms": "{ERM: {}}"}
OPERATORS = {"&&", "||", "|", ";", ">"}
PROGRAMS = {
    "shiftsweep": "",
    "python sweeps/run.py": "run",
    "python analysis/make_table.py": "table",
    "python analysis/make_report.py": "report",
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A folder with the files that the manual's sweeps name. A Python block that starts `# NAME.py` is that file."""
    folder, random = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    shutil.copy(EXAMPLE / "idea.py", folder)
    for block in blocks("python"):
        if named := re.match(r"# (\w+\.py)\n", block.text):
            (folder / named[1]).write_text(block.text, "utf-8")
    manifest = ["path,label,environment"]
    for number in range(30):
        environment, label = ["day", "dusk", "night"][number % 3], ["cat", "dog"][number % 2]
        path = folder / "photos" / environment / label / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
        manifest.append(f"{path.relative_to(folder)},{label},{environment}")
    shutil.copytree(folder / "photos", folder / "images")
    (folder / "scans.csv").write_text("\n".join(manifest))
    listed = [line.removeprefix("photos/").split(",") for line in manifest[1:]]
    birds = [f"photos/{path},{n % 2},{n // 2 % 2},{n % 3}" for n, (path, _, _) in enumerate(listed)]
    (folder / "metadata.csv").write_text("\n".join(["img_filename,y,place,split", *birds]))
    (folder / "lists").mkdir()
    for name in ("day", "night"):
        lines = [f"/data/office-home/{path} {label}" for path, label, environment in listed if environment == name]
        (folder / "lists" / f"{name}.txt").write_text("\n".join(lines))
    patients = [f"{40 + n / 4},{n % 2},{n % 3}" for n in range(30)]
    (folder / "patients.csv").write_text("\n".join(["age,ill,hospital", *patients]))
    texts = [f"Text {n},{n % 2},{n % 3}" for n in range(30)]
    (folder / "reviews.csv").write_text("\n".join(["review,liked,shop", *texts]))
    comments = [f"Text {n},{n % 2},{['train', 'val', 'test'][n % 3]},{n % 5 / 4},1,{n < 9}" for n in range(30)]
    (folder / "comments.csv").write_text("\n".join(["comment,toxic,split,female,black,muslim", *comments]))
    inputs, labels, _ = blobs()
    np.savez(folder / "features.npz", inputs=inputs, labels=labels, environments=np.repeat([2022, 2023, 2024], 100))
    return folder


@pytest.fixture(autouse=True)
def no_real_data(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "commit_of", lambda repository, revision, paths: revision or "0" * 40)
    monkeypatch.setenv("SHIFTSWEEP_DATA", str(tmp_path / "data"))


def test_every_block_is_in_a_language_that_is_checked_or_is_plain_text():
    languages = ("yaml", "python", "sh", "text", "mermaid")
    assert [str(block) for block in blocks() if block.language not in languages] == []


@pytest.mark.parametrize("block", blocks("yaml"), ids=str)
def test_a_yaml_block_is_a_sweep_or_part_of_one(study, block):
    given = yaml.safe_load(block.text)
    missing = [f"{key}: {value}\n" for key, value in MINIMAL.items() if key not in given]
    runs = plan(study, "".join([block.text, *missing]))
    # A search has no runs until it starts.
    assert runs or "search" in given


def test_the_example_of_precedence_gives_the_values_that_it_lists(study):
    page = DOCS / "sweep-file.md"
    [block] = [block for block in blocks("yaml", pages=[page]) if "lr: 0.005" in block.text]
    rows = {f"| {run.dataset} | {run.algorithm} | {run.spec.settings.lr} |" for run in plan(study, block.text)}
    assert len(rows) == 4
    assert [row for row in rows if row not in page.read_text("utf-8")] == []


def override_that_uses(kind):
    """The `--set` that puts a class of own.py into a sweep, or None if it is not one that a sweep can name."""
    use = f"use: ./own.py:{kind.__name__}"
    if issubclass(kind, Algorithm):
        return f"algorithms={{Own: {{{use}}}}}"
    if issubclass(kind, Adapter):
        return f"adapt={{{use}}}"
    if issubclass(kind, Model):
        return f"model={{{use}}}"
    if issubclass(kind, Dataset):
        return f"datasets={{Own: {{{use}, test_envs: each}}}}"
    return None


@pytest.mark.parametrize(
    "block", [block for block in blocks("python") if not block.launches and block.text not in SCRIPTS], ids=str
)
def test_a_python_block_runs_and_its_classes_train(tmp_path, monkeypatch, block):
    (tmp_path / "own.py").write_text(block.text, "utf-8")
    (tmp_path / "docs").symlink_to(DOCS)
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path("own.py", run_name="own")
    classes = [kind for kind in names.values() if inspect.isclass(kind) and kind.__module__ == "own"]
    for override in filter(None, map(override_that_uses, classes)):
        _, records = train(tmp_path, TINY, override, "max_steps=3")
        assert {(record["outcome"], record["step"]) for record in records} == {("step_limit", 3)}


def commands_of(block):
    """The words of each command, without comments and leading variables."""
    for line in block.text.replace("\\\n", " ").splitlines():
        for is_operator, words in groupby(shlex.split(line, comments=True), OPERATORS.__contains__):
            if not is_operator:
                yield list(dropwhile(re.compile(r"[A-Z_]+=").match, words))


@pytest.mark.parametrize("block", blocks("sh"), ids=str)
def test_the_commands_of_a_shell_block_parse(tmp_path, block):
    for words in commands_of(block):
        for program, subcommand in PROGRAMS.items():
            if words[: len(program.split())] == program.split():
                options = _parser().parse_args([*subcommand.split(), *words[len(program.split()) :]])
                if (PRESETS / f"{getattr(options, 'sweep', None)}.yaml").exists():
                    assert plan(tmp_path, find(options.sweep), *options.overrides)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_scripts_and_make_targets_that_a_page_names_exist(page):
    text, makefile = page.read_text("utf-8"), (REPOSITORY / "Makefile").read_text()
    scripts = re.findall(r"(?:python|pytest|sbatch) (\w+/[\w/.-]+)", text)
    assert [script for script in scripts if not (REPOSITORY / script).exists()] == []
    code = "\n".join([*re.findall(r"`(make [^`]*)`", text), *(block.text for block in blocks("sh", pages=[page]))])
    assert [target for target in re.findall(r"^make ([a-z-]+)", code, re.M) if f"\n{target}:" not in makefile] == []


def test_the_tutorial_shows_the_files_of_the_example():
    shown = [block.text for block in blocks(pages=[DOCS / "tutorial.md"])]
    assert (EXAMPLE / "idea.py").read_text() in shown
    assert (EXAMPLE / "study.yaml").read_text() in shown
    assert set(SCRIPTS) <= set(shown)
