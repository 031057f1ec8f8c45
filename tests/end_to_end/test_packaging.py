import shutil
import subprocess
import sys
import zipfile

import pytest
from repositories import commit, git
from support import REPOSITORY, shiftsweep

from shiftsweep.trainables.store.results import Results


def test_debug_trains_where_neither_ray_nor_mlflow_is_installed(tmp_path):
    for name in ("ray", "mlflow"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    done = shiftsweep("run", "quickstart", "--debug", "--set", "seeds=[0]", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert (done.returncode, "OOD-Test ECE" in done.stdout) == (0, True), done.stderr


FOLDERS = ("analysis", "datasets", "sweeps", "trainables")


@pytest.fixture
def source(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(REPOSITORY / folder, tmp_path / "source" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, tmp_path / "source")
    return tmp_path / "source"


def install(environment, requirement):
    """Into a new environment that borrows this one's dependencies, but not its editable link to the checkout."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    borrowed = [path for path in sys.path if path.endswith("site-packages")]
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(borrowed))
    python = environment / "bin" / "python"
    options = ["-q", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([python, "-m", "pip", "install", *options, requirement], check=True)
    where = subprocess.check_output([python, "-P", "-c", "import shiftsweep.sweeps as s; print(s.__file__)"], text=True)
    assert where.startswith(str(environment))
    return [environment / "bin" / "shiftsweep"]


def assert_runs_the_quickstart(command, folder):
    done = shiftsweep("run", "quickstart", cwd=folder, command=command)
    assert (done.returncode, done.stderr.count("done (threshold)")) == (0, 6), done.stderr
    assert done.stdout.split()[:3] == ["RotatedDigits", "ERM", "IRMv1"]
    assert "MLflow is not up to date" not in done.stderr


def test_the_wheel_runs_the_quickstart_and_the_example_study_outside_the_checkout(source, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    [wheel] = source.glob("dist/*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert packed == {
        f"shiftsweep/{p.relative_to(source)}" for f in FOLDERS for p in (source / f).rglob("*") if p.is_file()
    }
    command = install(tmp_path / "environment", wheel)
    shutil.rmtree(source)

    study = shutil.copytree(
        REPOSITORY / "examples" / "own-study", tmp_path / "study", ignore=shutil.ignore_patterns("images", "results")
    )
    assert len((study / "idea.py").read_text().splitlines()) < 20
    subprocess.run([command[0].with_name("python"), study / "make_images.py"], check=True)
    done = shiftsweep("run", study / "study.yaml", "--no-mlflow", cwd=study, command=command)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1].split() == ["amber", "lime", "white", "Average"]
    assert "weight=" in shiftsweep("table", "--notes", cwd=study, command=command).stdout
    assert shiftsweep("run", "quickstart", "--dry-run", cwd=tmp_path, command=command).stdout.count("pending") == 6
    assert_runs_the_quickstart(command, tmp_path)


def test_a_git_url_installs_and_its_commit_is_in_the_records(source, tmp_path, monkeypatch):
    monkeypatch.delenv("SHIFTSWEEP_CHECKOUT")
    git(source, "init")
    commit(source)
    head, command = git(source, "rev-parse", "HEAD"), install(tmp_path / "environment", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert_runs_the_quickstart(command, tmp_path)
    results = Results(tmp_path / "results")
    assert {results.record(key).provenance.commit for key in results.started_keys()} == {head}
