"""examples/clusters/slurm.sbatch under a real SLURM. `make test-slurm` runs it, as root."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from command_line import CommandLine
from support import REPOSITORY, assert_mirrored, bits, wait_until

from shiftsweep.trainables.store.results import Results

pytestmark = pytest.mark.slurm

# While the file `hold` exists, a run crawls from its tenth step on, so it is under way however busy the machine is.
HELD = """
import os, time
from shiftsweep.trainables.algorithms import IRMv1

class Held(IRMv1):
    def loss(self, step):
        if job := os.environ.get("SLURM_JOB_ID"):
            folder = os.environ["SLURM_SUBMIT_DIR"]
            with open(f"{folder}/steps", "a") as log:
                print(job, step.number, file=log)
            if step.number >= 10 and os.path.exists(f"{folder}/hold"):
                time.sleep(0.5)
        return super().loss(step)
"""
SWEEP = """
name: slurm
seeds: [0, 1]
defaults: {model: {use: mlp, width: 16}, batch_size: 8, max_steps: 400, eval_every: 100, checkpoint_seconds: 3600}
datasets:
  RotatedDigits: {}
algorithms:
  Held: {use: held.py:Held, warmup_steps: 200, penalty_weight: 10}
"""


@pytest.fixture(scope="module")
def slurm():
    """Runs a command on the node, and returns its output."""
    assert os.geteuid() == 0, "the SLURM tests need root"
    # Short, because sockets live under it.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        environment = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf", "HOME": folder}
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
        apart = ["unshare", "--net", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
        command = [*apart, "bash", Path(__file__).with_name("slurm_rig.sh")]
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rig:
            assert rig.stdout.readline() == b"ready\n", [log.read_text() for log in Path(folder).glob("*.log")]
            [node] = psutil.Process(rig.pid).children()
            inside = ["nsenter", f"--target={node.pid}", "--net", "--pid", "--uts", "--mount"]

            def call(*words, cwd=folder):
                return subprocess.check_output([*inside, f"--wdns={cwd}", *words], env=environment, text=True).strip()

            yield call


def write_sweep(folder):
    (folder / "held.py").write_text(HELD)
    (folder / "sweep.yaml").write_text(SWEEP)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    write_sweep(folder := tmp_path_factory.mktemp("undisturbed"))
    assert CommandLine(folder).run().status == 0
    return Results(folder / "results")


class Study:
    def __init__(self, folder, slurm):
        self.folder, self.slurm, self.results = folder, slurm, Results(folder / "results")
        write_sweep(folder)
        (folder / "hold").touch()
        (folder / "steps").touch()

    def submit(self, *options):
        script = REPOSITORY / "examples/clusters/slurm.sbatch"
        command = ["sbatch", "--parsable", "--gres=none", "--cpus-per-task=1", script, "sweep.yaml", *options]
        return self.slurm(*command, cwd=self.folder)

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self.slurm("scontrol", "show", "job", job))[1]

    def output(self, job):
        return (self.folder / f"slurm-{job}.out").read_text()

    def steps(self):
        """The job and the number of each step that was trained."""
        return [tuple(line.split()) for line in (self.folder / "steps").read_text().splitlines()]

    def wait_until_held(self, job):
        wait_until(lambda: (job, "11") in self.steps() or self.field(job, "JobState") == "FAILED")
        assert (job, "11") in self.steps(), self.output(job)

    def wait_for_the_end(self, job):
        wait_until(lambda: self.field(job, "JobState") not in ("PENDING", "RUNNING", "COMPLETING"))
        return self.field(job, "JobState")

    def release(self):
        (self.folder / "hold").unlink()

    def runs(self):
        return json.loads(CommandLine(self.folder)("status", "--format", "json").out)["runs"]

    def assert_equal_to(self, undisturbed):
        """Also that no step was trained twice. A launch's own trial of the loss takes only the first few."""
        runs, trained = self.runs(), [int(number) for _, number in self.steps()]
        assert all(bits(self.results, run["key"]) == bits(undisturbed, run["key"]) for run in runs)
        assert {trained.count(number) for number in range(10, 200)} == {len(runs)}


@pytest.fixture
def study(tmp_path, slurm):
    yield Study(tmp_path, slurm)
    slurm("scancel", "--user=root")


def test_scancel_leaves_a_checkpoint_from_which_the_next_job_finishes_the_sweep(study, undisturbed):
    study.wait_until_held(job := study.submit())
    study.slurm("scancel", job)
    assert study.wait_for_the_end(job) == "CANCELLED"
    # With this status it ended by itself, and not by the SIGKILL that follows.
    assert (study.field(job, "ExitCode"), study.field(job, "Restarts")) == ("143:0", "0"), study.output(job)
    assert "this machine: 1 CPUs" in study.output(job) and "was lost" not in study.output(job)
    first, second = study.runs()
    assert (first["state"], first["step"], second["state"]) == ("interrupted", int(study.steps()[-1][1]), "pending")
    assert_mirrored(study.results)

    study.release()
    job = study.submit()
    assert study.wait_for_the_end(job) == "COMPLETED", study.output(job)
    assert "OOD-Test" in study.output(job) and study.results.record(first["key"]).resumed_from == first["step"]
    study.assert_equal_to(undisturbed)
    assert_mirrored(study.results)


def test_a_job_near_its_time_limit_queues_itself_again_and_continues(study, undisturbed):
    study.wait_until_held(job := study.submit("--no-mlflow"))
    # The script asks for its warning five minutes ahead, and SLURM looks at the limits every 30 seconds.
    study.slurm("scontrol", "update", f"JobId={job}", "TimeLimit=5")
    wait_until(lambda: study.field(job, "JobState") != "RUNNING")
    wait_until(lambda: study.field(job, "JobState") != "COMPLETING")
    assert (study.field(job, "JobState"), study.field(job, "Restarts")) == ("PENDING", "1"), study.output(job)

    study.release()
    # SLURM would let it wait for two minutes. Within a second of its end, it would find its credential revoked.
    study.slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60", "StartTime=now+3")
    assert study.wait_for_the_end(job) == "COMPLETED", study.output(job)
    assert study.results.record(study.runs()[0]["key"]).resumed_from > 10
    study.assert_equal_to(undisturbed)


def test_two_jobs_on_one_results_folder_divide_its_runs(study, undisturbed):
    jobs = [study.submit("--no-mlflow") for _ in range(2)]
    for job in jobs:
        study.wait_until_held(job)
    study.release()
    assert [study.wait_for_the_end(job) for job in jobs] == ["COMPLETED"] * 2, list(map(study.output, jobs))
    study.assert_equal_to(undisturbed)
