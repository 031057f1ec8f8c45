"""Nothing that is held out reaches what is trained, chosen or fitted."""

import numpy as np
import pandas as pd
import pytest
import torch
from researcher import arrays, cells, command, own_code, run, run_folder, table, weights

from shiftsweep.trainables import load_model

ADAPTING = """
from types import SimpleNamespace
import numpy as np

class Body(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.linear, self.norm, self.seen = nn.Linear(inputs, 8), nn.BatchNorm1d(8), []
        self.optimizer = torch.optim.Adam(self.norm.parameters(), 0.05)
        self.kept = SimpleNamespace(shift=0.0, array=np.zeros(8, np.float32), random=torch.Generator())

    def forward(self, inputs):
        hidden = self.linear(inputs.flatten(1))
        if not self.training:
            {in_scoring}
        else:
            hidden = hidden + torch.rand((), generator=self.kept.random)
        return self.norm(hidden + sum(self.seen) + self.kept.shift + torch.tensor(self.kept.array)).relu()

    def tent(self, hidden):
        with torch.enable_grad():
            self.optimizer.zero_grad()
            self.norm(hidden.detach()).softmax(1).square().sum().backward()
        self.optimizer.step()

class Net(Model):
    def build(self, shape, classes):
        return Network(Body(torch.Size(shape).numel()), nn.Linear(8, classes))
"""
IN_SCORING = {
    "statistics": "self.norm.running_mean.lerp_(hidden.mean(0), 0.3)",
    "weights": "self.tent(hidden)",
    "attributes": "self.seen.append(hidden.mean().item() / 100)",
    "namespace": "self.kept.shift += hidden.mean().item() / 100",
    "array": "self.kept.array += hidden.mean(0).numpy() / 100",
    "once trained": "self.norm.running_mean.lerp_(hidden.mean(0), 0.3 * bool(self.norm.bias.any()))",
    "generator": "hidden = hidden + torch.rand((), generator=self.kept.random)",
    "frozen": "self.linear.requires_grad_(False)",
    "random": "hidden = torch.dropout(hidden, 0.3, True)",
}


@pytest.mark.parametrize("changes", IN_SCORING)
def test_scoring_never_changes_what_is_trained(tmp_path, changes):
    def train(name, in_scoring, test_env, **settings):
        own_code(tmp_path / name, ADAPTING.format(in_scoring=in_scoring))
        data = {"RotatedDigits": {"train_envs": [0, 15], "test_envs": [test_env]}}
        run(tmp_path / name, data, {"ERM": {"model": "own.py:Net", **settings}})
        return run_folder(tmp_path / name)

    plain = train("plain", "pass", 75)
    first, second = train("a", IN_SCORING[changes], 75), train("b", IN_SCORING[changes], 60, eval_every=1)
    assert weights(first) == weights(second) == weights(plain)
    assert (arrays(first)["id_valid/0/logits"] == arrays(second)["id_valid/0/logits"]).all()
    marked = cells(tmp_path / "a", "ood_test/acc")["ERM"]["saw_test_inputs"]
    assert marked == (changes not in ("generator", "frozen", "random"))


def test_a_lazy_layer_trains_from_its_seed_s_weights(tmp_path):
    body = "nn.Sequential(nn.Flatten(), nn.LazyLinear(8))"
    own_code(
        tmp_path, f"class Lazy(Model):\n    def build(self, shape, classes): return Network({body}, nn.Linear(8, 10))"
    )
    run(tmp_path, {"RotatedDigits": {}}, {"ERM": {"model": "own.py:Lazy", "lr": 1e-9}}, seeds=[0, 1])
    first, second = (np.array(weights(run_folder(tmp_path, seed=seed))["body.1.weight"]) for seed in (0, 1))
    assert np.abs(first - second).mean() > 0.01


def test_a_reloaded_model_that_adapts_predicts_as_its_run_did_and_stays_as_it_is(tmp_path):
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(3000, 4)).astype(np.float32), random.integers(2, size=3000)
    np.savez(tmp_path / "a.npz", inputs=inputs, labels=labels, environments=np.repeat(["a", "b"], [500, 2500]))
    own_code(tmp_path, ADAPTING.format(in_scoring=IN_SCORING["weights"]))
    run(tmp_path, {"Mine": {"use": "Arrays", "path": "a.npz", "test_envs": ["b"]}}, {"ERM": {"model": "own.py:Net"}})
    saved = arrays(stored := run_folder(tmp_path))
    model, generator = load_model(stored.name, tmp_path / "results"), torch.get_rng_state()
    for _ in range(2):
        np.testing.assert_allclose(model.logits(inputs[saved["ood_test/b/ids"]]), saved["ood_test/b/logits"], atol=1e-6)
    assert torch.get_rng_state().equal(generator)


def people(random, size=360):
    label = random.integers(3, size=size)
    return pd.DataFrame(random.normal(size=(size, 3)) + label[:, None], columns=["x", "y", "z"]).assign(
        job=random.choice(["farm", "shop", "mine"], size),
        sex=random.choice(["f", "m"], size),
        label=label,
        environment=random.permutation(np.resize(["a", "b", "c", "held out"], size)),
    )


CHOOSERS = {
    "ERM": {"best": "id_valid/worst/acc", "lr": {"grid_search": [0.01, 0.1]}},
    "Stop": {"use": "ERM", "stop": {"above": 0.35, "every": 1}},
    "SWAD": {"use": "ERM", "average": {"use": "swad", "every": 2, "n_converge": 2}},
    "DFR": {"min_group_size": 2},
    "MTL": {},
    "JTT": {},
    "GroupDRO": {},
}


@pytest.mark.parametrize("header", [{"soups": {"ERM": "greedy"}}, {"protocol": "domainbed", "num_samples": 2}])
@pytest.mark.parametrize("changed", ["labels", "inputs"])
def test_the_test_environment_changes_no_weight_and_no_choice(tmp_path, changed, header):
    random, found = np.random.default_rng(len(changed)), []
    frame = people(random)
    tested, other = frame.environment == "held out", frame.copy()
    if changed == "labels":
        other.loc[tested, "label"] = random.permutation(frame.label[tested])
    else:
        other.loc[tested, ["x", "y", "z"]] = random.normal(5, 9, (tested.sum(), 3))
        other.loc[tested, "job"] = random.choice(["bank", "shop"], tested.sum())
    for name, content in {"first": frame, "second": other}.items():
        content.to_csv(path := tmp_path / f"{name}.csv", index=False)
        data = {"use": "Table", "path": str(path), "columns": {"group": "sex"}, "test_envs": ["held out"]}
        run(folder := tmp_path / name, {"People": data}, CHOOSERS, **header)
        shown = cells(folder, "id_valid/ece", "--temperature", "--calibrate", "isotonic")
        chosen = [folder / "results" / "runs" / run["key"] for cell in shown.values() for run in cell["runs"]]
        assert len(chosen) >= 3 * len(CHOOSERS)
        choices = [(cell["setting"], cell["mean"], cell["runs"][0]["step"]) for cell in shown.values()]
        found.append((choices, list(map(weights, chosen))))
    assert found[0] == found[1]


@pytest.mark.parametrize("seed", range(5))
def test_no_unit_is_on_two_sides_of_any_division(tmp_path, seed):
    random = np.random.default_rng(seed)
    frame = people(random, 900).assign(patient=[f"p{number}" for number in random.integers(600, size=900)])
    frame.to_csv(tmp_path / "visits.csv", index=False)
    spy = """
import numpy as np
class Spy(ERM):
    def refit_head(self, head, held_out):
        np.save("refitted.npy", held_out.features)

class Raw(Model):
    def build(self, shape, classes):
        return Network(nn.Identity(), nn.Linear(shape[0], classes))
"""
    own_code(tmp_path, spy)
    data = {"use": "Table", "path": "visits.csv", "columns": {"unit": "patient"}, "drop": ["job", "sex"]}
    data |= {"valid_envs": ["c"], "test_envs": ["held out"], "valid_fraction": 0.4, "oracle_fraction": 0.3}
    run(tmp_path, {"Visits": data}, {"Spy": {"use": "own.py:Spy", "model": "own.py:Raw"}}, seeds=[seed])
    sides = {}
    for name, ids in arrays(run_folder(tmp_path, "Spy", seed)).items():
        if name.endswith("/ids"):
            sides.setdefault(name.partition("/")[0], []).extend(ids)
    # The half that refits has no ids, so its rows are found by their inputs, which are standardised.
    inputs = frame[["x", "y", "z"]].to_numpy()
    inputs = (inputs - inputs[sides["id_train"]].mean(0)) / inputs[sides["id_train"]].std(0)
    distances = np.abs(np.load(tmp_path / "refitted.npy")[:, None] - inputs).sum(axis=2)
    assert distances.min(axis=1).max() < 1e-4
    units = [set(frame.patient[rows]) for rows in (*sides.values(), distances.argmin(axis=1))]
    assert len(units) == 6 and sum(map(len, units)) == len(set().union(*units))


def predictions(random, patients=60, visits=20, spread=0.01):
    """Each patient's rows are all but equal. The model is calibrated, and the test set is like the validation set."""
    frames = []
    for split in ("id_valid", "ood_test"):
        logit = random.normal(0, 1.5, patients)
        label = np.where(random.random(patients) < 1 / (1 + np.exp(-logit)), "ill", "well")
        columns = {"unit": [f"{split} {number}" for number in range(patients)], "label": label, "logit:ill": logit}
        frames.append(pd.DataFrame(columns).loc[np.arange(patients).repeat(visits)].assign(split=split))
    frame = pd.concat(frames, ignore_index=True).assign(dataset="D", algorithm="A", seed=0, environment="e")
    return frame.assign(**{"logit:ill": frame["logit:ill"] + random.normal(0, spread, len(frame)), "logit:well": 0})


def imported(folder, frame):
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "predictions.csv", index=False)
    command(folder, "import", "predictions", "predictions.csv", "--name", "imported")
    return folder


@pytest.mark.parametrize(("calibrator", "column"), [("isotonic", "unit"), ("robust-isotonic", "case_id")])
def test_a_calibrator_s_folds_keep_units_whole(tmp_path, calibrator, column):
    """More rows of the same patients are no more evidence, so they cannot make the validation score look better."""
    frame = predictions(np.random.default_rng(0), 60, 1).rename(columns={"unit": column})
    folders = [imported(tmp_path / str(visits), frame.loc[frame.index.repeat(visits)]) for visits in (1, 20)]
    once, repeated = (cells(each, "id_valid/brier", "--calibrate", calibrator) for each in folders)
    assert repeated[f"A + {calibrator}"]["mean"] > 0.98 * once[f"A + {calibrator}"]["mean"]


def test_a_unit_does_not_set_the_threshold_of_its_own_conformal_sets(tmp_path):
    frame = predictions(np.random.default_rng(1), patients=6, visits=30)
    valid = frame[frame.split == "id_valid"]
    own = np.where(valid.label == "ill", 1, -1) * valid["logit:ill"]
    # The other five patients have 150 rows, so 14 of them may lie below the threshold.
    covered = [score >= np.sort(own[valid.unit != unit])[14] for score, unit in zip(own, valid.unit, strict=True)]
    shown = cells(imported(tmp_path, frame), "id_valid/coverage", "--conformal", "0.9")["A"]["mean"]
    assert shown == pytest.approx(100 * np.mean(covered)) and shown < 85


def test_copies_stay_in_one_fold(tmp_path):
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(150, 4)).repeat(8, axis=0), random.integers(2, size=150).repeat(8)
    np.savez(tmp_path / "noise.npz", inputs=inputs, labels=labels, environments=np.repeat(["a", "b"], [960, 240]))
    data = {"use": "Arrays", "path": "noise.npz", "test_envs": ["b"], "valid_fraction": 0.3}
    run(tmp_path, {"Noise": data}, {"ERM": {}})
    assert cells(tmp_path, "id_valid/brier", "--calibrate", "isotonic")["ERM + isotonic"]["mean"] > 0.49


@pytest.mark.parametrize("units", [True, False])
def test_the_order_of_an_import_s_rows_changes_no_score(tmp_path, units):
    frame = predictions(np.random.default_rng(2), 80, 3, spread=1).round(1).drop(columns=[] if units else ["unit"])
    options = ["--calibrate", "isotonic", "--calibrate", "vector", "--temperature", "--conformal", "0.8", "--floor"]
    options += ["--ece-batch", "32", "--row", "ece", "--row", "nll", "--row", "aurc", "--row", "auroc"]
    folders = [imported(tmp_path / str(seed), frame.sample(frac=1, random_state=seed)) for seed in (0, 1)]
    first, second = ([[cell["mean"], cell["floor"]] for cell in table(each, *options)["cells"]] for each in folders)
    np.testing.assert_allclose(np.array(first, float), np.array(second, float), rtol=1e-5)
