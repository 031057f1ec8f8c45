"""After any interruption the same command continues, and ends with the same bits and a clean mirror."""

import contextlib
import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from faults import FaultySweep
from support import assert_mirrored, launch, own_algorithm, shiftsweep, sweep_file, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for leftover processes as Linux shows them")


def test_kills_and_signals_before_and_after_the_switch_step(tmp_path):
    jitter = random.Random(0)
    with FaultySweep(tmp_path, steps=600) as sweep:
        sweep.start()
        sweep.reach(jitter.randrange(40, 70))
        sweep.inject("ctrl-c")
        assert_mirrored(sweep.results)
        for state in map(sweep.results.status, sweep.keys):
            assert state.step == ((state.progress and state.progress.checkpoint_step) or 0), "a signal loses no step"
        assert "interrupted" in shiftsweep("status", cwd=tmp_path).stdout

        sweep.start()
        sweep.reach(jitter.randrange(130, 170))
        sweep.inject("kill everything")

        sweep.start()
        sweep.reach(jitter.randrange(310, 340))
        sweep.inject("sigusr1")

        sweep.start()
        sweep.reach(jitter.randrange(420, 450))
        sweep.inject("kill worker")
        sweep.finish()
        assert "was lost" in sweep.output
        assert all(sweep.results.record(key).resumed_from > 100 for key in sweep.keys)


def test_a_killed_driver_leaves_a_true_status_and_a_torn_checkpoint_does_no_harm(tmp_path):
    with FaultySweep(tmp_path, steps=120) as sweep:
        sweep.start("--debug")
        sweep.reach(60)
        sweep.inject("kill driver")
        assert_mirrored(sweep.results)
        shown = json.loads(shiftsweep("status", "--format", "json", cwd=tmp_path).stdout)["runs"][0]
        assert (shown["state"], shown["step"]) == ("interrupted", sweep.results.checkpoint_step(sweep.keys[0]))
        checkpoint = sweep.results.run_folder(sweep.keys[0]) / "checkpoint.pt"
        checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
        sweep.start("--debug", STEP_SECONDS="0")
        sweep.finish()
        assert "checkpoint is damaged" in sweep.output


def test_a_driver_killed_while_workers_start_leaves_no_ray_process_and_no_scratch_folder(tmp_path):
    with FaultySweep(tmp_path, steps=20) as sweep:
        sweep.start()
        worker, *_ = wait_until(lambda: sweep.processes("--worker-launch-time-ms"))
        scratch = Path(worker.environ()["HOME"])
        assert scratch.name.startswith("ss-") and scratch.exists()
        sweep.kill([])
        # Left to themselves, such workers wait for about 25 seconds.
        wait_until(lambda: not sweep.processes("default_worker.py") and not scratch.exists(), 10)


def test_a_full_disk_fails_the_launch_and_loses_nothing(tmp_path):
    disk = tmp_path / "results"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs to mount a small file system")
    try:
        with FaultySweep(tmp_path, steps=160) as sweep:
            sweep.start("--debug")
            sweep.reach(60)
            with pytest.raises(OSError, match="No space"), (disk / "filler").open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(4096))
            assert sweep.launch.wait(120) == 1, sweep.output
            assert "No space left on device" in sweep.output
            (disk / "filler").unlink()
            sweep.start("--debug", STEP_SECONDS="0")
            sweep.finish()
            assert sweep.results.record(sweep.keys[0]).resumed_from > 0
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_two_launches_at_once_train_each_run_once(tmp_path):
    with FaultySweep(tmp_path, steps=100) as sweep:
        launches = [sweep.start("--debug", STEP_LOG=str(tmp_path / "steps")) for _ in range(2)]
        for each in launches:
            each.wait(120)
        assert (tmp_path / "steps").read_text().split().count("50") == len(sweep.keys)
        assert [each.returncode for each in launches] == [0, 0]
        sweep.finish()


STARTS_PROCESSES = """
def loss(self, step):
    if step.number == 15:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(time.sleep, [600])
            time.sleep(1)
        (child := subprocess.Popen(["sleep", "600"])).terminate()
        assert child.wait(60) == -15
    return super().loss(step)
"""


def test_signals_to_every_process_again_and_again_lose_no_step(tmp_path):
    """As systemd sends them."""
    with FaultySweep(tmp_path, steps=60) as sweep:
        sweep.start(STEP_SECONDS="2")
        sweep.reach(1)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            for process in {psutil.Process(sweep.launch.pid), *psutil.Process(sweep.launch.pid).children(True)}:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            time.sleep(0.6)
        assert sweep.launch.wait(90) > 128 and "was lost" not in sweep.output, sweep.output
        sweep.expect_no_process(60)
        started = [(key, state) for key in sweep.keys if (state := sweep.results.status(key)).step]
        assert started and all(sweep.results.checkpoint_step(key) == state.step for key, state in started)
        assert_mirrored(sweep.results)


def test_a_user_s_code_can_terminate_the_processes_that_it_starts(tmp_path):
    sweep_file(tmp_path, own_algorithm(tmp_path, STARTS_PROCESSES, before="import multiprocessing, subprocess"))
    done = launch(tmp_path, "--set", "algorithms.ERM=null", "--set", "stall_seconds=60")
    assert done.returncode == 0, done.stderr
