"""Adaptive searches, in this process. tests/end_to_end has them through Ray."""

import pytest
from support import TINY, own_algorithm, sweep_file, sweep_plan_of
from table_support import cell

from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.execution.in_process import InProcess
from shiftsweep.sweeps.execution.search_queue import SearchQueue
from shiftsweep.sweeps.launch import launch
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.sweeps.process.interrupts import StopRequest
from shiftsweep.trainables.metrics import lookup
from shiftsweep.trainables.store.files import json_bytes, write_atomically
from shiftsweep.trainables.store.launches import Journal

SEARCH = ["search={reduction_factor: 2}", "num_samples=10", "lr={loguniform: [1e-6, 1e-1]}", "max_steps=60"]


def searched(folder, text, *overrides):
    """Launch it. Returns the exit status and the plan."""
    options = LaunchOptions(
        sweep_file(folder, text), results=folder / "results", overrides=list(overrides), debug=True, mlflow=False
    )
    return launch(options), sweep_plan_of(folder, text, *overrides)


def accuracies(results, key):
    return {point.step: lookup(point.scores, "id_valid/acc") for point in results.history(key)}


def pruned_at(search):
    """Successive halving, worked out from the stored curves: the step at which each trial must have stopped."""
    rungs = {10: [], 20: [], 40: []}
    for trial in search.trials:
        curve = accuracies(search.results, trial.key)
        for step, others in rungs.items():
            others.append(curve[step])
            if curve[step] < sorted(others, reverse=True)[max(len(others) // 2, 1) - 1]:
                yield step
                break
        else:
            yield None


@pytest.mark.parametrize("launches", [[10], [4, 10]], ids=["at once", "continued"])
def test_trials_are_pruned_by_successive_halving_and_the_best_of_the_rest_wins(tmp_path, launches):
    for budget in launches:
        status, sweep_plan = searched(tmp_path, TINY, *SEARCH, f"num_samples={budget}", "seeds=[0, 1]")
    [search], results = sweep_plan.searches, sweep_plan.results
    assert (status, len({trial.key for trial in search.trials})) == (0, 10)
    stops = [results.status(trial.key).step if trial.pruned else None for trial in search.trials]
    expected = list(pruned_at(search))
    # A run learns that it is pruned before its next step ends.
    assert [stop and stop // 10 * 10 for stop in stops] == expected
    assert {10, None} <= set(expected)
    whole = [results.record(trial.key) for trial in search.trials if not trial.pruned]
    best = max(whole, key=lambda record: lookup(record.scores, "id_valid/acc"))
    reported = [results.record(run["key"]).spec for run in cell(results, "ERM", "ood_test/acc")["runs"]]
    assert [(spec.seed, spec.settings["lr"]) for spec in reported] == [(n, best.spec.settings["lr"]) for n in (0, 1)]


def test_searches_share_the_slots_and_propose_only_when_one_is_free(tmp_path):
    class ThreeSlots(InProcess):
        def slots(self, requests):
            return 3

    sweep_plan = sweep_plan_of(tmp_path, TINY + "  IRMv1: {}", *SEARCH)
    jobs, executor = JobFactory(sweep_plan.data, sweep_plan.results), ThreeSlots(sweep_plan.results, StopRequest())
    queue = SearchQueue(sweep_plan.searches, jobs, executor, lambda: None)
    started = list(iter(queue.next_job, None))
    assert [type(job.spec.algorithm).__name__ for job in started] == ["ERM", "IRMv1", "ERM"]
    assert ([len(search.trials) for search in sweep_plan.searches], queue.exhausted) == ([2, 1], False)
    queue.job_ended(started[1].spec.key)
    assert [type(job.spec.algorithm).__name__ for job in iter(queue.next_job, None)] == ["IRMv1"]


def test_a_failing_trial_is_tried_once_a_launch_and_a_repeated_point_trains_once(tmp_path):
    log = tmp_path / "starts"
    body = f"""
        x: float = 0
        def loss(self, step):
            if step.number == 3:
                with open({str(log)!r}, "a") as log:
                    print(self.x, file=log)
                assert self.x != 2
            return super().loss(step)
    """
    text = own_algorithm(tmp_path, body).replace("  ERM: {}\n", "").replace("py:Own", "py:Own, x: {choice: [1, 2]}")
    for starts in (["1.0", "1.0", "2.0"], ["1.0", "1.0", "2.0", "2.0"]):
        status, sweep_plan = searched(tmp_path, text, "search={searcher: random, scheduler: null}", "num_samples=6")
        assert (status, sorted(log.read_text().split()), len(sweep_plan.searches[0].trials)) == (1, starts, 6)
        assert cell(sweep_plan.results, "Own", "ood_test/acc")["setting"] == {"x": "1"}


def test_a_search_in_which_every_trial_diverges_has_no_winner(tmp_path, caplog):
    status, sweep_plan = searched(
        tmp_path, TINY, "search={}", "num_samples=2", "optimizer=sgd", "lr={loguniform: [1e24, 1e25]}"
    )
    assert (status, sweep_plan.reported(), "no trial of the search ended normally" in caplog.text) == (1, [], True)


def test_a_stored_trial_whose_point_now_means_another_run_does_not_choose_for_it(tmp_path):
    _, sweep_plan = searched(tmp_path, TINY, *SEARCH, "num_samples=2", "search.scheduler=null")
    [search] = sweep_plan.searches
    # As after a change of default: the journal's keys are those of finished runs, but not of its points.
    moved = [
        trial.model_copy(update={"point": {"run.lr": lr}})
        for trial, lr in zip(search.trials, (0.02, 0.03), strict=True)
    ]
    for path in search.files():
        write_atomically(path, json_bytes(Journal(trials=moved)))
    search.reload()
    assert (search.open, search.winner()) == (True, None)


def test_a_swad_trial_that_never_averaged_competes_by_its_score(tmp_path):
    """The loss still falls at the good rate. The tiny rate changes no weight, so its window opens at once."""
    search = ["search={searcher: random, scheduler: null}", "num_samples=5", "lr={choice: [1e-30, 1e-2]}"]
    _, sweep_plan = searched(tmp_path, TINY, *search, "average=swad", "max_steps=30")
    records = [sweep_plan.results.record(trial.key) for trial in sweep_plan.searches[0].trials]
    assert not max(records, key=lambda record: lookup(record.scores, "id_valid/acc")).averaged_steps
    assert sweep_plan.searches[0].winner().settings.lr == 1e-2
