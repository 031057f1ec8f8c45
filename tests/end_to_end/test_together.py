"""Trials with several runs, through real Ray and MLflow: interrupted, killed, and with one run that ends its worker."""

import sys

import pytest
from faults import FaultySweep
from shared_steps import train_sharing
from support import TINY, launch, sweep_file

from shiftsweep.trainables.store.results import Results

STACKED = "lr: {grid_search: [1e-3, 2e-3, 4e-3, 8e-3]}, average: {grid_search: [null, ema]}, checkpoint_seconds"


@pytest.mark.skipif(sys.platform != "linux", reason="looks for leftover processes as Linux shows them")
def test_a_stack_ends_with_the_same_bits_after_a_signal_and_a_lost_worker(tmp_path, tmp_path_factory):
    with FaultySweep(tmp_path, steps=300) as sweep:
        text = sweep.text.replace("checkpoint_seconds", f"stack_size: 4, {STACKED}").replace("[0, 1]", "[0]")
        code = (tmp_path / "slow.py").read_text() + "\n    stack_options = set()\n"
        for folder in (tmp_path, whole := tmp_path_factory.mktemp("whole")):
            (folder / "slow.py").write_text(code)
        reference = train_sharing(whole, text)
        sweep.reference, sweep.keys = reference.results, [run.key for run in reference.runs()]
        sweep_file(tmp_path, text)

        sweep.start()
        sweep.reach(50)
        sweep.inject("ctrl-c")
        assert len({sweep.results.checkpoint_step(key) for key in sweep.keys} - {0}) == 1
        sweep.start()
        sweep.reach(170)
        sweep.inject("kill worker")
        sweep.finish()
        records = [sweep.results.record(key) for key in sweep.keys]
        assert {(record.stack_size, record.companions, record.resumed_from > 100) for record in records} == {
            (4, 7, True)
        }


def test_a_rule_that_ends_its_worker_fails_no_companion(tmp_path):
    (tmp_path / "cost.py").write_text(
        "import inspect, os\n"
        "def cost(probabilities, labels):\n"
        "    if any(frame.filename.endswith('rules.py') for frame in inspect.stack()):\n"
        "        os._exit(1)\n"
        "    return 0.5\n"
    )
    text = TINY + "  Bad: {use: ERM, best: id_valid/cost}\nmetrics: {cost: {use: cost.py:cost, better: lower}}\n"
    sweep_file(tmp_path, text)
    done, results = launch(tmp_path), Results(tmp_path / "results")
    assert "2 runs could not train together" in done.stderr
    assert {run.algorithm: results.state(run.key) for run in results.launches()[-1].runs} == {
        "ERM": "step_limit",
        "Bad": "failed",
    }
