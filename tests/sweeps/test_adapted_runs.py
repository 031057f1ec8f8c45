"""The setting `adapt`, from the sweep file to the records."""

import numpy as np
import pytest
import torch
from support import arrays_sweep, bits, jobs_of, plan, train, weights

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.trainables.adaptation import ADAPTERS

OWN = """
import torch
from torch import nn
from shiftsweep.trainables.adaptation import Adapter
from shiftsweep.trainables.models import Model, Network

class Normed(Model):
    def build(self, shape, classes):
        return Network(nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.ReLU()), nn.Linear(8, classes))

class Centred(Adapter):
    def adapt(self, network, stream):
        for inputs in stream:
            logits = network(inputs)[0]
            yield logits - logits.mean(0)

class Stops(Adapter):
    def adapt(self, network, stream):
        yield from ()

class ReadsBatch(Adapter):
    def adapt(self, network, stream):
        network.body[1].running_mean = network.body[1].running_var = None

class Memorises(Adapter):
    def known(self, source):
        return {float(row[0]): label for pair in source.validation for row, label in zip(*pair)}

    def adapt(self, network, stream):
        known = self.known(stream.source)
        for inputs in stream:
            near = [[known[value] for value in known if abs(value - row[0]) < 1e-6] for row in network(inputs)[0]]
            yield torch.eye(3)[[found[0] if found else 0 for found in near]]

class Remembers(Memorises):
    def known(self, source):
        if not source.memo:
            source.memo.update(super().known(source))
        return source.memo
"""
OPTIONS = {"shot": ", epochs: 2", "tent": ", lr: 0.1"}
ALL = "".join(
    f"  {name}: {{use: ERM, adapt: {{use: {name}, batch_size: 16{OPTIONS.get(name, '')}}}}}\n" for name in ADAPTERS
)


def data(seed=0):
    """Sorted by class within a, b, c and d. The last two are shifted."""
    labels, names = np.tile(np.repeat([0, 1, 2], 40), 4), np.repeat(list("abcd"), 120)
    inputs = np.random.default_rng(seed).normal(size=(480, 4)) + 3 * np.eye(4)[labels]
    return inputs + 4 * np.isin(names, ["c", "d"])[:, None] * [1, 0, 0, 1], labels, names


def sweep(folder, algorithms, arrays=None, tested="[c]"):
    folder.mkdir(exist_ok=True)
    (folder / "own.py").write_text(OWN)
    text = arrays_sweep(folder, *(arrays or data())).replace("{use: mlp, width: 16}", "own.py:Normed")
    return text.replace("test_envs: [c]", f"train_envs: [a, b], test_envs: {tested}") + algorithms


def trained(folder, algorithms, *overrides, **options):
    results, _ = train(folder, sweep(folder, algorithms, **options), *overrides)
    return results, {run.algorithm: run.key for run in results.launches()[-1].runs}


def logits_on(results, key, environment="c"):
    return results.predictions(key)[f"ood_test/{environment}/logits"]


@pytest.fixture(scope="module")
def every_method(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("adapted"), ALL)


def test_each_method_starts_from_the_plain_row_s_weights_and_changes_its_predictions(every_method):
    results, keys = every_method
    for name in ADAPTERS:
        assert results.record(keys[name]).spec.parents == [keys["ERM"]]
        torch.testing.assert_close(weights(results, keys[name]), weights(results, keys["ERM"]), rtol=0, atol=0)
        assert not np.allclose(logits_on(results, keys[name]), logits_on(results, keys["ERM"]))
        assert results.record(keys[name]).scores["id_train"] == results.record(keys["ERM"]).scores["id_train"]
    assert 0 < results.record(keys["eata"]).kept_shares["c"] < 1 and not results.record(keys["tent"]).kept_shares


def test_batch_statistics_undo_a_shift_of_the_mean_although_the_file_is_sorted_by_class(every_method):
    results, keys = every_method
    accuracy = {name: results.record(key).scores["ood_test"]["c"]["acc"] for name, key in keys.items()}
    assert min(accuracy[name] for name in ("bn", "tent", "eata", "sar", "shot")) > accuracy["ERM"] + 0.25


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_no_target_label_reaches_a_method(tmp_path, fraction):
    inputs, labels, names = data()
    permuted = np.where(names == "c", np.roll(labels, 17), labels)
    (one, keys), (other, its_keys) = (
        trained(tmp_path / name, ALL, f"unlabelled_fraction={fraction}", arrays=(inputs, each, names))
        for name, each in {"true": labels, "permuted": permuted}.items()
    )
    for name in keys:
        first, second = bits(one, keys[name]), bits(other, its_keys[name])
        assert first["logits"].pop("ood_test/c/labels") != second["logits"].pop("ood_test/c/labels")
        assert (first["logits"], first["weights"]) == (second["logits"], second["weights"])


def test_each_environment_starts_afresh_unless_the_file_says_otherwise(tmp_path):
    methods = "  Fresh: {use: ERM, adapt: {use: tent, lr: 0.5}}\n"
    methods += "  On: {use: ERM, adapt: {use: tent, lr: 0.5, reset: false}}\n"
    results, alone = trained(tmp_path, methods, tested="[d]")
    _, after = trained(tmp_path, methods, tested="[c, d]")
    np.testing.assert_array_equal(*(logits_on(results, keys["Fresh"], "d") for keys in (alone, after)))
    assert not np.allclose(*(logits_on(results, keys["On"], "d") for keys in (alone, after)), atol=0.1)
    assert results.record(after["ERM"]).trained_as and not results.record(after["Fresh"]).trained_as


def test_with_inputs_set_aside_a_scored_one_changes_no_other_s_prediction(tmp_path):
    text = sweep(tmp_path, "  Tent: {use: ERM, adapt: tent}\n")
    setups = [job.set_up() for job in jobs_of(tmp_path, text, "unlabelled_fraction=0.25", "seeds=[0, 1]")[1]]
    scored, aside = setups[0].splits["ood_test"]["c"], setups[0].unlabelled["c"]
    assert (len(scored), len(aside)) == (90, 30) and set(scored.rows).isdisjoint(aside.rows) and not aside.labels.any()
    assert all((each.splits["ood_test"]["c"].rows == scored.rows).all() for each in setups)

    results, keys = trained(tmp_path, "  BN: {use: ERM, adapt: bn}\n", "unlabelled_fraction=0.25")
    network = setups[0].network.eval()
    network.load_state_dict(weights(results, keys["ERM"]))
    hidden = network.body[0](Feed()(aside)).detach()
    network.body[1].running_mean, network.body[1].running_var = hidden.mean(0), hidden.var(0)
    expected = network(Feed()(scored.take(scored.rows.argsort())))[0].detach()
    np.testing.assert_allclose(logits_on(results, keys["BN"]), expected, atol=1e-4)


def test_setting_inputs_aside_trains_nothing_again_and_scores_only_the_rest(tmp_path):
    results, whole = trained(tmp_path, "")
    _, rest = trained(tmp_path, "", "unlabelled_fraction=0.25")
    assert results.record(rest["ERM"]).trained_as == whole["ERM"]
    before, after = (results.predictions(keys["ERM"]) for keys in (whole, rest))
    kept = np.isin(before["ood_test/c/ids"], after["ood_test/c/ids"])
    assert kept.sum() == 90
    np.testing.assert_allclose(after["ood_test/c/logits"], before["ood_test/c/logits"][kept], atol=1e-5)


def test_an_adapted_run_predicts_only_the_classes_that_the_plain_one_may(tmp_path):
    inputs, labels, names = data()
    kept = (names != "c") | (labels > 0)
    results, keys = trained(tmp_path, ALL, "test_classes=present", arrays=(inputs[kept], labels[kept], names[kept]))
    assert all(logits_on(results, key).argmax(axis=1).min() == 1 for key in keys.values())


@pytest.mark.parametrize("method", ["Memorises", "Remembers"])
def test_no_validation_example_is_scored_by_a_method_that_saw_its_label(tmp_path, method):
    results, keys = trained(tmp_path, f"  Own: {{use: ERM, adapt: own.py:{method}}}\n")
    assert all(values["acc"] < 0.6 for values in results.record(keys["Own"]).scores["id_valid"].values())


def test_options_and_the_user_s_code_are_in_the_key_of_the_adapted_run_alone(tmp_path):
    text = sweep(tmp_path, "  Own: {use: ERM, adapt: {use: method.py:Centred, batch_size: {grid_search: [8, 16]}}}\n")
    (tmp_path / "method.py").write_text(OWN)
    plain, *adapted = (run.key for run in plan(tmp_path, text))
    (tmp_path / "method.py").write_text(OWN.replace("mean(0)", "median(0)[0]"))
    again, *edited = (run.key for run in plan(tmp_path, text))
    assert plain == again and len({plain, *adapted, *edited}) == 5


def test_a_name_and_its_block_are_one_run(tmp_path):
    text = sweep(tmp_path, "  A: {use: ERM, adapt: tent}\n  B: {use: ERM, adapt: {use: tent, lr: 2.5e-4}}\n")
    _, first, second = plan(tmp_path, text)
    assert first.key == second.key != plan(tmp_path, text, "algorithms.A.adapt.lr=1e-3")[1].key


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ("adapt: tnet", "unknown adapter 'tnet'; did you mean 'tent'"),
        ("adapt: {use: tent, lrr: 1}", "unknown key 'lrr'; did you mean 'lr'"),
        ("adapt: {lr: 1}", "expected the name of one adapter"),
        ("adapt: own.py:Normed", "must extend"),
        ("adapt: tent, model: mlp", "Tent cannot adapt this run: it trains the scales and shifts"),
        ("adapt: {use: bn, batch_size: 1}", "at least two inputs"),
        ("adapt: own.py:Stops", "stopped before the last batch"),
        ("adapt: own.py:Centred, unlabelled_fraction: 0.5", "must change the network"),
        ("adapt: own.py:ReadsBatch, unlabelled_fraction: 0.5", "must score each input by itself"),
        ("unlabelled_fraction: 0.001", "too few to split with unlabelled_fraction"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(tmp_path, block, cause):
    with pytest.raises(InputError, match=cause):
        jobs_of(tmp_path, sweep(tmp_path, f"  Mine: {{use: ERM, {block}}}\n"))


def test_a_network_that_reads_its_batch_is_not_adapted(tmp_path):
    with pytest.raises(InputError, match="already depend on the other inputs"):
        jobs_of(tmp_path, sweep(tmp_path, "  MTL: {adapt: tent}\n"))


def test_a_network_left_reading_its_batch_is_scored_on_shuffled_batches(tmp_path):
    results, keys = trained(tmp_path, "  Own: {use: ERM, adapt: own.py:ReadsBatch}\n")
    assert results.record(keys["Own"]).scores["ood_test"]["c"]["acc"] > 0.8
