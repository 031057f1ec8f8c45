"""No command replaces or deletes what is not its own, and no report gives a user's examples away unasked."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from command_line import CommandLine
from PIL import Image
from support import TINY

from shiftsweep import analysis

PICTURE = "data:image/png;base64"
LONGER = ("--set", "max_steps=30")


def study_in(folder, text=TINY):
    folder.mkdir(exist_ok=True)
    (folder / "sweep.yaml").write_text(text)
    return CommandLine(folder)


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "locks" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A sweep whose first launch is superseded, with its report."""
    study = study_in(tmp_path_factory.mktemp("original"))
    assert [study.run().status, study.run(*LONGER).status, study("report").status] == [0, 0, 0]
    return study.folder


@pytest.fixture
def study(original, tmp_path):
    return CommandLine(shutil.copytree(original, tmp_path / "a"))


@pytest.mark.parametrize("kind", ["the user's", "edited", "links"])
def test_a_report_replaces_no_file_that_it_did_not_write(study, kind):
    paths = [min((study.folder / "report").glob(name)) for name in ("index.html", "tiny.html", "figures/*.pdf")]
    if kind == "the user's":
        shutil.rmtree(study.folder / "report")
        paths[-1].parent.mkdir(parents=True)
    for path in paths:
        if kind == "links":
            path.symlink_to(path.rename(study.folder / path.name))
        else:
            with path.open("a") as file:
                file.write("mine")
    before, refused = contents(study.folder), study("report")
    assert (refused.status, contents(study.folder)) == (2, before)
    assert all(path.name in refused.messages for path in paths)


def test_a_report_replaces_its_own_files_in_a_folder_that_was_copied(study):
    before = (study.folder / "report/index.html").read_text()
    assert page_of(study, "--ece-bins", "7") != before


def test_a_report_replaces_an_earlier_version_s_and_leaves_all_else(study):
    figures, report = study.folder / "report/figures", study.folder / "report"
    for page in report.glob("*.html"):
        first, _, rest = page.read_text().split("\n", 2)
        page.write_text(f'{first}\n{rest}<h2 id="runs">The runs in each cell</h2>')
    own = [report / "notes.html", figures / "tiny--mine.pdf", figures / "plot.pdf"]
    for path in (*own, stale := figures / "tiny--stale.pdf"):
        path.write_text("mine")
    names = [path.name for path in figures.glob("*.pdf") if path.name != "tiny--mine.pdf"]
    (figures / ".tiny.written").write_text("\n".join(names))
    before = (report / "index.html").read_text()
    assert page_of(study, "--ece-bins", "7") != before
    assert all(path.read_text() == "mine" for path in own) and not stale.exists()


def test_a_launch_writes_through_no_link_and_leaves_a_user_s_experiments_alone(study):
    from mlflow import MlflowClient

    results, thesis = study.folder / "results", study.folder / "thesis.tex"
    client, elsewhere = MlflowClient(f"sqlite:///{results}/mlflow.db"), (study.folder / "mlartifacts").as_uri()
    run = client.create_run(client.create_experiment("mine", elsewhere)).info
    assert study("run", "sweep.yaml", "--debug").status == 0
    thesis.write_text("mine")
    written = [*results.glob("locks/*.checked"), *results.glob("locks/*.turn"), *results.glob("mlartifacts/*/*/*")]
    for path in written:
        path.unlink()
        path.symlink_to(thesis)
    assert study("run", "sweep.yaml", "--debug", "--set", "seeds=[0, 1]").status == 0
    assert thesis.read_text() == "mine" and client.get_run(run.run_id).info.artifact_uri == run.artifact_uri


def linked_to(study, how):
    """Another folder, which has the first one's runs through links."""
    other, runs = study_in(study.folder.with_name("b")), study.folder / "results/runs"
    (own := other.folder / "results/runs").parent.mkdir()
    if how == "runs":
        own.symlink_to(runs)
    elif how == "each run":
        own.mkdir()
        for folder in runs.iterdir():
            (own / folder.name).symlink_to(folder)
    else:
        shutil.copytree(runs, own, copy_function=os.symlink)
    return other


def launch_ids(study):
    """The latest first."""
    return [each["id"] for each in json.loads(study("list", "--format", "json").out)["sweeps"][0]["launches"]]


def run_files(study):
    keys = [run["key"] for run in json.loads(study("status", "--format", "json").out)["runs"]]
    return {key: contents((study.folder / "results/runs" / key).resolve()) for key in keys}


@pytest.mark.parametrize("how", ["runs", "each run", "each file"])
def test_cleaning_spares_the_runs_that_another_folder_links_to(study, how):
    other = linked_to(study, how)
    assert other.run("--set", "seeds=[0, 1]").status == 0
    before, table = run_files(other), other("table").out
    for options in (["--superseded"], ["--weights", "--states"], ["--forget", launch_ids(study)[1]]):
        assert study("clean", *options, "--yes").status == 0
    assert (run_files(other), other("table").out) == (before, table)
    assert [path.name for files in run_files(study).values() for path in files if path.suffix == ".pt"] == []


@pytest.mark.parametrize("how", ["runs", "each run", "each file"])
def test_cleaning_spares_the_runs_of_the_folder_that_it_links_to(study, how):
    other, before = linked_to(study, how), run_files(study)
    assert [other.run(*LONGER).status, other.run().status] == [0, 0]
    for options in (["--superseded"], ["--weights", "--states"], ["--forget", launch_ids(other)[1]]):
        other("clean", *options, "--yes")
    assert run_files(study) == before


@pytest.mark.parametrize("other_is", ["linked since its launch", "moved"])
def test_nothing_is_superseded_while_an_unknown_folder_may_have_it(study, other_is):
    other = linked_to(study, "runs")
    assert other.run("--set", "seeds=[0, 1]").status == 0
    if other_is == "moved":
        other = CommandLine(other.folder.rename(other.folder.with_name("moved")))
    [note] = study.folder.glob("results/runs/.*")
    if other_is != "moved":
        note.unlink()
    before = contents(study.folder)
    assert study("clean", "--superseded", "--yes").status == 0
    assert study("clean", "--forget", launch_ids(study)[1], "--yes").status == 2 and contents(study.folder) == before

    # As the messages advise.
    note.unlink(missing_ok=True)
    other.run("--set", "seeds=[0, 1]")
    before = run_files(other)
    assert study("clean", "--forget", launch_ids(study)[1], "--yes").status == 0 and run_files(other) == before


def test_keeping_only_the_selected_weights_spares_those_that_another_folder_shows(tmp_path):
    grid = TINY.replace("ERM: {}", "ERM: {lr: {grid_search: [1e-9, 1e-2]}, keep_weights: selected}")
    study = study_in(tmp_path / "a", grid)
    study.run("--set", "lr=1e-9")
    (other := linked_to(study, "runs")).run("--set", "select=id_valid/acc", "--set", "algorithms.ERM.lr=1e-2")
    (other.folder / "sweep.yaml").write_text(grid + "select: id_valid/acc\n")
    before = run_files(study)
    assert other.run().status == 0 and run_files(study) == before


def test_cleaning_spares_a_user_s_files_that_have_our_names(study, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    study.run("--set", "seeds=[3]")
    results, [entry] = study.folder / "results", (tmp_path / "cache").glob("*/RotatedDigits*/")
    own = [results / "set-aside/best/weights.pt", results / f"runs/{'0' * 16}/weights.pt", entry / "notes.txt"]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    assert study("clean", "--superseded", "--cache", "--yes").status == 0
    assert all(path.read_text() == "mine" for path in own) and len(list(results.glob("runs/*/weights.pt"))) == 2
    own[-1].unlink()
    assert study("clean", "--cache", "--yes").status == 0 and not entry.exists()


def test_a_read_only_folder_with_a_soup_still_to_make_is_refused(tmp_path):
    study = study_in(tmp_path, TINY.replace("ERM: {}", "ERM: {lr: {grid_search: [1e-3, 1e-2]}}"))
    assert study.run("--set", "soups=[uniform]").status == 0
    results = tmp_path / "results"
    if subprocess.run(["mount", "--bind", "-o", "ro", results, results], capture_output=True).returncode:
        pytest.skip("needs to mount a folder read-only")
    try:
        made, wanted = study.run("--set", "soups=[uniform]"), study.run("--set", "soups=[uniform, greedy]")
    finally:
        subprocess.run(["umount", "--lazy", results], check=True)
    assert (made.status, wanted.status) == (0, 2) and "is read-only" in wanted.messages


def page_of(study, *arguments):
    assert study("report", *arguments).status == 0
    return (study.folder / "report/index.html").read_text()


def test_a_report_has_a_user_s_images_and_their_names_only_on_request(tmp_path):
    random = np.random.default_rng(0)
    for number in range(60):
        (path := tmp_path / f"images/{'abc'[number % 3]}/{number % 2}/patient-{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    block = "Scans: {use: ImageFolder, root: images, image_size: 8, test_envs: [c], model: mlp}"
    study = study_in(tmp_path, TINY.replace("RotatedDigits: {}", block))
    assert study.run().status == 0
    analysis.predictions(results=tmp_path / "results", probabilities=True).to_csv(tmp_path / "p.csv", index=False)
    assert study("import", "predictions", "p.csv", "--name", "imported").status == 0
    for sweep in ("tiny", "imported"):
        pages = [
            page_of(study, sweep, "--data-dir", "images", *asked)
            for asked in ([], ["--errors", "ids"], ["--errors", "pictures"])
        ]
        found = [("patient-" in page, PICTURE in page) for page in pages]
        assert found == [(False, False), (True, False), (True, True)] and "--errors pictures" in pages[0]


def test_a_report_shows_a_published_dataset_s_images_unasked(study):
    assert PICTURE in (study.folder / "report/index.html").read_text()
    frame = analysis.predictions(results=study.folder / "results", probabilities=True)
    frame.to_csv(study.folder / "p.csv", index=False)
    assert study("import", "predictions", "p.csv", "--name", "imported").status == 0
    assert PICTURE in page_of(study, "imported")
