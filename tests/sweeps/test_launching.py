"""The real command. The quickstart goes through real Ray and real MLflow."""

import os
import re

import pytest
from support import (
    REPOSITORY,
    RUN_PY,
    TINY,
    assert_mirrored,
    bits,
    own_algorithm,
    shiftsweep,
    sweep_file,
    train,
)

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps import run
from shiftsweep.trainables.store.results import Results


def test_quickstart_on_two_cores_with_a_long_tmpdir_matches_training_without_ray(tmp_path, tmp_path_factory):
    (long := tmp_path / ("t" * 120)).mkdir()
    cores = sorted(os.sched_getaffinity(0))[:2] if hasattr(os, "sched_getaffinity") else []
    pinned = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    preset = REPOSITORY / "sweeps" / "quickstart.yaml"
    done = shiftsweep(preset, cwd=tmp_path, command=[*pinned, *RUN_PY], TMPDIR=str(long))
    assert done.returncode == 0, done.stderr
    assert not cores or f"this machine: {len(cores)} CPUs" in done.stderr
    assert "shiftsweep ui" in done.stderr
    assert done.stdout.split()[:3] == ["RotatedDigits", "ERM", "IRMv1"]
    assert not re.search("INFO|WARNING|pid=", done.stderr)

    results, (plain, records) = Results(tmp_path / "results"), train(tmp_path_factory.mktemp("plain"), preset)
    assert [record["outcome"] for record in records] == ["threshold"] * 6
    if "use the CPU" in done.stderr:
        assert all(bits(results, record["key"]) == bits(plain, record["key"]) for record in records)
    assert len(assert_mirrored(results)[1]) == 6

    again = shiftsweep("run", "quickstart", cwd=tmp_path)
    assert (again.returncode, again.stdout) == (0, done.stdout)
    assert done.stderr.endswith("Figures: shiftsweep report\nMLflow:  shiftsweep ui\n")
    assert again.stderr == f"quickstart: 6 runs, 6 already finished. Results: {results.root}\n"
    listed = shiftsweep("run", "quickstart", "--dry-run", "--set", "seeds=[0, 7]", cwd=tmp_path).stdout
    assert (listed.count("done"), listed.count("pending")) == (2, 2)


def test_bad_input_exits_2_without_a_traceback_or_a_results_folder(tmp_path):
    done = shiftsweep(sweep_file(tmp_path, TINY.replace("lr:", "lrr:")), cwd=tmp_path, command=RUN_PY)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert not (tmp_path / "results").exists()
    assert shiftsweep("table", cwd=tmp_path).returncode == 2


def test_a_notebook_launches_and_tabulates(tmp_path, monkeypatch):
    from shiftsweep.analysis import table

    monkeypatch.chdir(tmp_path)
    sweep = {"seeds": [0, 1], "datasets": {"RotatedDigits": {"test_envs": (75,)}}, "algorithms": {"ERM": {}}}
    assert run(sweep, set={"max_steps": 5, "stop": {"above": 0.99}}, debug=True, mlflow=False)
    assert sorted(path.name for path in tmp_path.rglob("*mlflow*")) == []
    assert [path.name for path in tmp_path.iterdir()] == ["results"]
    assert [len(each["runs"]) for each in table()["short"]] == [2] * 6
    with pytest.raises(InputError, match="did you mean 'seeds'"):
        run(sweep | {"seed": 1})


def test_a_user_s_helper_is_not_hidden_by_a_folder_beside_the_script(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "config.py").write_text("SCALE = 1")
    sweep = sweep_file(tmp_path, own_algorithm(tmp_path, "pass", before="from config import SCALE"))
    done = shiftsweep(sweep, "--dry-run", cwd=tmp_path, command=RUN_PY, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
