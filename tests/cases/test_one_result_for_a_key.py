"""On one CPU, a run's numbers depend on its key alone."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from researcher import arrays, cells, command, numbers, own_code, planned, record, run, run_folder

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


def examples(random, size=240):
    """With copies, some of them under another label or of another patient."""
    label = random.integers(2, size=size)
    frame = pd.DataFrame({"x": random.normal(label), "job": random.choice(["farm", "shop", "mine"], size)})
    frame.iloc[-20:] = frame.iloc[:20].to_numpy()
    patient = random.integers(100, size=size)
    environment = np.array(["a", "b", "c"])[patient % 3]
    return frame.assign(label=label, environment=environment, unit=patient, sex=random.integers(2, size=size))


def saved_as(kind, frame, folder):
    folder.mkdir()
    options = {"use": kind, "test_envs": ["c"], "find_copies": True}
    if kind == "Arrays":
        roles = {f"{name}s": frame[name].to_numpy(str) for name in ("label", "environment", "unit")}
        np.savez(folder / "data.npz", inputs=frame[["x"]].to_numpy(float), **roles)
        return options | {"path": "data.npz"}
    if kind == "Manifest":
        for row, x in frame.x.items():
            pixels = np.random.default_rng(int(1e6 * abs(x))).integers(255, size=(8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{row}.png")
        frame = frame.drop(columns=["x", "job"]).assign(path=[f"{row}.png" for row in frame.index])
        options |= {"image_size": 8, "augment": True, "eval_augment": True}
    frame.to_csv(folder / "data.csv", index=False)
    return options | {"path": "data.csv", "columns": {"group": "sex"}}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["Table", "Arrays", "Manifest"])
def test_the_order_of_a_file_s_rows_changes_no_number(tmp_path, kind, seed):
    frame, found = examples(np.random.default_rng(seed)), []
    algorithms = {"ERM": {"best": "id_valid/nll", "oracle_fraction": 0.3}, "MTL": {}, "DFR": {"min_group_size": 2}}
    for name, rows in {"first": frame, "shuffled": frame.sample(frac=1, random_state=seed)}.items():
        run(tmp_path / name, {"Mine": saved_as(kind, rows, tmp_path / name)}, algorithms, seeds=[seed])
        stored = [run_folder(tmp_path / name, algorithm, seed) for algorithm in algorithms]
        # Test examples are saved in the file's order, for those who pair them with its rows.
        ids = arrays(stored[-1])["ood_test/c/ids"]
        assert kind == "Manifest" or (np.diff(ids) > 0).all()
        for weights, logits, *rest in map(numbers, stored):
            found.append((weights, {part: sorted(each) for part, each in logits.items()}, rest))
    assert found[: len(algorithms)] == found[len(algorithms) :]


def test_a_seed_keeps_the_splits_that_an_earlier_release_gave_it(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "file-order", tmp_path, dirs_exist_ok=True)
    assert cells(tmp_path, "ood_test/acc")["MTL"]["saw_test_inputs"]
    launch = ("run", "sweep.yaml", "--debug", "--no-mlflow", "--set", "algorithms.IRMv1={}")
    for finished in (2, 4):
        assert f"4 runs, {finished} already finished" in command(tmp_path, *launch)[1]
    old, resumed, added = (run_folder(tmp_path, name) for name in ("ERM", "Longer", "IRMv1"))
    assert record(resumed)["resumed_from"] > 0
    for each in (resumed, added):
        assert arrays(each)["id_valid/north/ids"].tolist() == arrays(old)["id_valid/north/ids"].tolist()


FROZEN = {"use": "timm", "name": "test_resnet", "pretrained": False, "frozen": True, "views": 2}


@pytest.mark.parametrize("model", [FROZEN, {"use": "mlp", "width": 8}])
def test_an_example_s_augmentation_does_not_follow_its_row(tmp_path, model):
    def train(folder, *environments):
        for environment in environments:
            random = np.random.default_rng(ord(environment))
            for number in range(21):
                path = folder / "photos" / environment / ["cat", "dog"][number % 2] / f"{number}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(random.integers(255, size=(16, 16, 3), dtype=np.uint8)).save(path)
        data = {"use": "ImageFolder", "root": "photos", "image_size": 16, "train_envs": ["m", "n"]}
        run(folder, {"Photos": data}, {"ERM": {"model": model, "augment": True, "eval_augment": True}})
        return run_folder(folder)

    train(tmp_path / "used", "m", "n", "z")
    rescored, fresh = train(tmp_path / "used", "a"), train(tmp_path / "fresh", "a", "m", "n", "z")
    assert "trained_as" in record(rescored) and rescored.name == fresh.name
    for name, logits in numbers(fresh)[1].items():
        np.testing.assert_allclose(arrays(rescored)[name], logits, atol=1e-5)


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
