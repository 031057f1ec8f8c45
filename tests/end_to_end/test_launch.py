"""The real command, with real Ray and real MLflow."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from support import (
    COMMAND,
    TINY,
    assert_mirrored,
    shiftsweep,
    stored_record,
    sweep_file,
    wait_until,
)
from table_support import cell, table

from shiftsweep.trainables.store.results import Results

OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
RAISES = """
import os
from shiftsweep.trainables.algorithms import ERM

class Raises(ERM):
    def loss(self, step):
        if step.number == 5:
            raise KeyError("a slip of the pen")
        return super().loss(step)
"""


def test_a_local_sweep_keeps_to_loopback_and_survives_runs_that_raise_or_diverge(tmp_path):
    if not shutil.which("strace") or subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("needs strace and a network namespace")
    (tmp_path / "raises.py").write_text(RAISES)
    (home := tmp_path / "home").mkdir()
    sweep = sweep_file(
        tmp_path, TINY + "  Raises: {use: raises.py:Raises}\n  Wild: {use: ERM, optimizer: sgd, lr: 1e25}"
    )
    # MLflow holds its telemetry back under CI and pytest, so the command must not see that it is.
    bare = [
        "env",
        "-i",
        f"PATH={os.environ['PATH']}",
        f"HOME={home}",
        f"SHIFTSWEEP_CACHE={os.environ['SHIFTSWEEP_CACHE']}",
    ]
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-o",
        "trace",
        "-e",
        "trace=bind,listen,connect,sendto,sendmsg,sendmmsg",
        "-s0",
        "-yy",
    ]
    done = shiftsweep("run", sweep, cwd=tmp_path, command=[*OWN_NETWORK, *trace, *bare, *COMMAND])

    calls = (tmp_path / "trace").read_text().splitlines()
    listening = [line for line in calls if re.search(r"listen\(\d+<TCP", line)]
    assert len(listening) > 3
    assert [line for line in listening if not re.search(r"127\.0\.0\.1|\[::1\]", line)] == []
    outgoing = [line for line in calls if re.search(r"(connect|send\w*)\(.*AF_INET", line)]
    assert [
        line for line in outgoing if not re.search(r'"(::ffff:)?127\.0\.0\.1"|"::1"', line) or "htons(53)" in line
    ] == []
    assert not list(home.rglob("*ray*"))

    assert done.returncode == 1, done.stderr
    assert re.search(r'(?s)raises.py", line 8.*a slip of the pen', done.stderr)
    assert "Raises: seed 0 failed" in done.stdout
    assert "Wild: seed 0 diverged" in done.stdout
    assert cell(Results(tmp_path / "results"), "ERM", "ood_test/acc")["n"] == 1
    assert "KeyError: 'a slip of the pen'" in shiftsweep("status", cwd=tmp_path).stdout
    assert_mirrored(Results(tmp_path / "results"))


def test_an_adaptive_search_prunes_continues_and_reports_only_fresh_seeds(tmp_path):
    overrides = ["search={reduction_factor: 2}", "num_samples=14", "lr={loguniform: [1e-6, 1e-1]}", "seeds=[0, 1]"]
    overrides += ["model.width={choice: [8, 32]}", "max_steps=200", "stop={metric: ood_test/acc, above: 0.3}"]
    arguments = ["run", sweep_file(tmp_path), *(f"--set={each}" for each in overrides)]
    results = Results(tmp_path / "results")

    def journal():
        return [
            trial for path in results.root.glob("searches/*.json") for trial in json.loads(path.read_bytes())["trials"]
        ]

    with subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path) as first:
        wait_until(lambda: len(journal()) >= 5 or first.poll() is not None)
        first.send_signal(signal.SIGTERM)
    before = journal()
    assert (first.returncode, len(before) < 14) == (143, True)
    done = shiftsweep(*arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    trials = journal()
    assert [trial["point"] for trial in trials[: len(before)]] == [trial["point"] for trial in before]
    assert len({trial["key"] for trial in trials}) == 14
    pruned = [results.status(trial["key"]) for trial in trials if trial["pruned"]]
    assert {state.state for state in pruned} == {"pruned"}
    assert all(state.step < 200 for state in pruned)
    whole = [stored_record(results, trial["key"]) for trial in trials if not trial["pruned"]]
    assert all("ood_test" not in record["scores"] and record["spec"]["seed"] == 1000 for record in whole)
    best = max(whole, key=lambda record: sum(each["acc"] for each in record["scores"]["id_valid"].values()))
    reported = [stored_record(results, each["key"])["spec"] for each in cell(results, "ERM", "ood_test/acc")["runs"]]
    assert [(spec["seed"], spec["settings"]["lr"]) for spec in reported] == [
        (n, best["spec"]["settings"]["lr"]) for n in (0, 1)
    ]
    assert "fresh seeds" in " ".join(table(results, "--notes").split())
    assert_mirrored(results)
