"""A trial that breaks, hangs or loses its process harms no other. With real Ray."""

import pytest
from support import COMMAND, TINY, bits, flat, launch, own_algorithm, sweep_file, train
from table_support import cell

from shiftsweep.trainables.store.results import Results

TRIALS = """
import os, signal, time, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from shiftsweep.trainables.algorithms import ERM

def broken(*arguments, **options):
    raise RuntimeError("device-side assert triggered")

def freeze(optimizer, arguments, options):
    optimizer.param_groups[0]["lr"] = 0.0

class Bad(ERM):
    how: str

    def loss(self, step):
        if step.number == 3 and self.how == "breaks":
            torch.cat = broken
        if step.number == 20 and self.how == "breaks at its end":
            torch.optim.Adam.__init__ = broken
        if step.number == 3 and self.how == "hooks":
            register_optimizer_step_pre_hook(freeze)
        if step.number == 3 and self.how == "hangs":
            time.sleep(1000)
        if step.number == 3 and self.how == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().loss(step)
"""


def sweep_of(folder, *hows):
    """Each bad trial is followed by a good one."""
    (folder / "bad.py").write_text(TRIALS)
    blocks = [
        f"  {how}: {{use: bad.py:Bad, how: {how}}}\n  After {n}: {{use: ERM, l2: {n}e-4}}\n"
        for n, how in enumerate(hows)
    ]
    return sweep_file(folder, TINY.replace("  ERM: {}\n", "".join(blocks)))


def states(folder):
    results = Results(folder / "results")
    return {run.algorithm: results.status(run.key) for run in results.launches()[-1].runs}


def test_a_trial_that_spoils_its_process_fails_alone_and_changes_no_other_s_numbers(tmp_path, tmp_path_factory):
    sweep_of(tmp_path, "breaks", "breaks at its end", "hooks")
    # One worker, so that each trial would inherit the one before.
    done = launch(tmp_path, "--set", "resources.gpu=0", command=["taskset", "-c", "0", *COMMAND])
    assert [name for name, state in states(tmp_path).items() if not state.finished] == ["breaks"], done.stderr
    assert (done.returncode, "device-side assert" in done.stderr, "was lost" in done.stderr) == (1, True, False)
    reference, records = train(tmp_path_factory.mktemp("clean"), TINY, "l2={grid_search: [0, 1e-4, 2e-4]}")
    assert all(bits(Results(tmp_path / "results"), each["key"]) == bits(reference, each["key"]) for each in records)


def test_a_stall_is_ended_and_a_killed_worker_s_cause_is_given(tmp_path):
    sweep_of(tmp_path, "hangs", "is killed")
    done = launch(tmp_path, "--set", "algorithms.hangs.stall_seconds=20")
    errors = {name: state.error for name, state in states(tmp_path).items() if not state.finished}
    assert (done.returncode, list(errors)) == (1, ["hangs", "is killed"]), done.stderr
    assert "It stalled" in errors["hangs"]
    assert "killed for memory" in errors["is killed"]


def test_under_debug_a_stall_shows_its_line_and_the_rest_go_on(tmp_path):
    sweep_of(tmp_path, "hangs")
    done = launch(tmp_path, "--debug", "--set", "algorithms.hangs.stall_seconds=5")
    assert [state.state for state in states(tmp_path).values()] == ["failed", "step_limit"]
    assert (done.returncode, "time.sleep(1000)" in done.stderr, "It stalled" in done.stderr) == (1, True, True)


def test_under_debug_a_global_hook_reaches_no_other_algorithm(tmp_path):
    sweep_of(tmp_path, "hooks")
    done = launch(tmp_path, "--debug")
    assert (done.returncode, "global hooks" in done.stderr, states(tmp_path)["After 0"].state) == (2, True, "pending")


@pytest.mark.parametrize(
    ("body", "before", "expected"),
    [
        ("def loss(self, step): os._exit(0)", "", "os._exit(0) was called"),
        ("pass", "os._exit(0)", "os._exit(0) was called"),
        ("def loss(self, step): time.sleep(1000)", "", "It stalled"),
    ],
)
def test_code_that_exits_or_hangs_before_any_trial_is_bad_input(tmp_path, body, before, expected):
    sweep_file(tmp_path, own_algorithm(tmp_path, body, before=before))
    # A busy machine can take longer than this limit to reach the loss, so only the one that hangs has it.
    done = launch(tmp_path, *(["--set", "algorithms.Own.stall_seconds=3"] if "sleep" in body else []))
    assert (done.returncode, expected in done.stderr) == (2, True), done.stderr


def test_a_search_with_a_point_that_always_fails_has_a_winner_among_the_rest(tmp_path):
    body = (
        "x: float = 0\ndef loss(self, step):\n    assert step.number < 3 or self.x != 2\n    return super().loss(step)"
    )
    text = own_algorithm(tmp_path, body).replace("  ERM: {}\n", "").replace("py:Own", "py:Own, x: {choice: [1, 2]}")
    sweep_file(tmp_path, text + "search: {searcher: random, scheduler: null}\nnum_samples: 6\n")
    done = launch(tmp_path)
    assert done.returncode == 1, done.stderr
    assert cell(Results(tmp_path / "results"), "Own", "ood_test/acc")["setting"] == {"x": "1"}
    assert "1 trial of its search failed, and the best of the rest won" in flat(done.stdout)
