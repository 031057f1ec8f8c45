"""On one CPU, a run's numbers depend on its key alone."""

import numpy as np
import pytest
from researcher import numbers, own_code, planned, record, run, run_folder

DIGITS = {"RotatedDigits": {"train_envs": [0, 15, 30], "test_envs": [75]}}
SGD = {"optimizer": "sgd", "lr": 0.05}


def stored(folder):
    return {run["key"]: numbers(folder / "results" / "runs" / run["key"]) for run in planned(folder)}


def test_a_fourth_value_in_a_grid_moves_no_other(tmp_path):
    for name, rates in {"three": [0.001, 0.01, 0.03], "four": [0.001, 0.003, 0.01, 0.03]}.items():
        run(tmp_path / name, DIGITS, {"IRMv1": {"penalty_weight": 10}}, {"lr": {"grid_search": rates}})
    assert stored(tmp_path / "three").items() <= stored(tmp_path / "four").items()


CHOICES = {
    "lr": [0.003, 0.01, 0.03, 0.1],
    "max_steps": [6, 9, 12],
    "eval_every": [2, 3],
    "best": [None, "id_valid/nll"],
    "average": [None, "ema"],
    "penalty_weight": [0, 1, 10, 100],
    "warmup_steps": [0, 3, 5],
}


@pytest.mark.parametrize("seed", range(6))
def test_neither_the_rest_of_its_sweep_nor_what_the_folder_held_changes_a_run(tmp_path, seed):
    random = np.random.default_rng(seed)

    def some(options, count):
        return {str(name): options[name] for name in random.choice(list(options), count, replace=False)}

    def sweep(swept):
        fixed = {name: values[-1] for name, values in CHOICES.items()}
        return {"V-REx": fixed | {name: {"grid_search": values} for name, values in swept.items()}}

    run(tmp_path / "alone", DIGITS, sweep({}))
    elsewhere = {"RotatedDigits": {"train_envs": [0, 15, 30], "test_envs": [random.choice([60, 75]).item()]}}
    run(tmp_path / "used", elsewhere, sweep({name: values[:-1] for name, values in some(CHOICES, 1).items()}))
    run(tmp_path / "used", DIGITS, sweep(swept := some(CHOICES, 2)))
    run(tmp_path / "fresh", DIGITS, sweep(swept))
    alone, used, fresh = (stored(tmp_path / name) for name in ("alone", "used", "fresh"))
    assert alone.items() <= fresh.items()
    # A run that was only scored again has no curve of its new test environment.
    assert {key: (*each[:2], *each[3:]) for key, each in used.items()} == {
        key: (*each[:2], *each[3:]) for key, each in fresh.items()
    }


@pytest.mark.parametrize(
    ("factor", "stacked"),
    [
        ("self.heavy * 1.0", True),
        ("float(self.heavy is True)", False),
        ("float(self.heavy is True and step.number > 5)", False),
        ("(step.risks.max() if self.heavy is True else step.risks.max().detach()) / step.risks.max().detach()", False),
    ],
)
def test_a_stack_is_trusted_only_while_it_makes_the_plain_step(tmp_path, factor, stacked):
    code = f"""
class Own(Algorithm):
    heavy: bool = False
    stack_options: ClassVar[set[str]] = {{"heavy"}}

    def loss(self, step):
        return Loss(step.risks.mean() + {factor} * step.risks.max())
"""
    own = {"use": "own.py:Own", "heavy": {"grid_search": [True, False]}, "lr": {"grid_search": [0.03, 0.05]}}
    for name, size in {"alone": 1, "stack": 4}.items():
        own_code(tmp_path / name, code)
        said = run(tmp_path / name, DIGITS, {"Own": own}, SGD | {"stack_size": size, "checkpoint_seconds": 0})
    assert ("is not what it is alone" in said) != stacked
    alone, together = stored(tmp_path / "alone"), stored(tmp_path / "stack")
    for key in alone:
        assert record(tmp_path / "stack" / "results" / "runs" / key).get("stack_size") == (4 if stacked else None)
        np.testing.assert_allclose(*(each[key][1]["ood_test/75/logits"] for each in (alone, together)), atol=1e-5)
    assert stacked or alone == together


@pytest.mark.parametrize(
    ("acts", "restarts", "shared"),
    [
        ("step.number > 6", "False", True),
        ("step.number >= 6", "False", False),
        ("step.number < 2 or step.number > 6", "False", False),
        ("step.state['count'] >= 6", "False", False),
        ("step.number > 6", "step == 4 and self.weight > 1", False),
    ],
)
@pytest.mark.parametrize("launches", [1, 2])
def test_first_steps_are_shared_only_if_the_late_options_have_not_acted(tmp_path, acts, restarts, shared, launches):
    code = f"""
class Own(Algorithm):
    weight: float = 1

    def late_options(self, max_steps):
        return {{"weight": 6}}

    def restarts_optimizer(self, step):
        return {restarts}

    def loss(self, step):
        step.state["count"] = step.state.get("count", 0) + 1
        return Loss(step.risks.mean() + (self.weight if {acts} else 0) * step.risks.max())
"""

    def sweep(name, *weights):
        own_code(tmp_path / name, code)
        run(tmp_path / name, DIGITS, {"Own": {"use": "own.py:Own", "weight": {"grid_search": list(weights)}}})
        return run_folder(tmp_path / name, "Own", weight=weights[-1])

    if launches == 2:
        sweep("grid", 0.5, 1)
    among_others = sweep("grid", 0.5, 1, 5)
    assert numbers(among_others) == numbers(sweep("alone", 5))
    assert ("reused" in record(among_others)) == shared
