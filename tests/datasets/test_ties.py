"""Units and copies among test environments: under a protocol, in a run's key, and when weights are scored again."""

import numpy as np
from annotated import annotated_sweep
from support import arrays_sweep, blobs, jobs_of, plan, sweep_plan_of, train

from shiftsweep.trainables.training.setup import splits_of

PROTOCOL = ("protocol=domainbed", "num_samples=1", "seeds=[0]")


def units_by_split(job):
    data = job.spec.dataset.load(job.data_entry, job.spec.seed)
    splits = splits_of(job.spec, data)
    return {split: {env: set(data.units[each.rows]) for env, each in envs.items()} for split, envs in splits.items()}


def with_shared_units(folder):
    """The environments a to d have 60 examples each. Of d, 10 units are also in a, and 20 in c."""
    inputs, labels, _ = blobs(240)
    units = np.arange(240)
    units[180:210] = [*range(10), *range(120, 140)]
    return annotated_sweep(folder, inputs, labels, np.repeat([*"abcd"], 60), units=units)


def test_weights_are_not_scored_on_an_environment_whose_units_they_trained_on(tmp_path):
    text = with_shared_units(tmp_path)
    train(tmp_path, text, "train_envs=[a, b]", "test_envs=[c]")
    _, [record] = train(tmp_path, text, "train_envs=[a, b]", "test_envs=[d]")
    assert "trained_as" not in record
    assert record["scores"]["id_train"]["a"]["n"] + record["scores"]["id_valid"]["a"]["n"] == 50


def test_a_searchs_trials_have_one_key_only_if_they_train_on_the_same_examples(tmp_path):
    def trials(text):
        search = ("search={}", "num_samples=2", "lr={uniform: [0.01, 0.1]}", "train_envs=[a, b]")
        hidden = ("test_envs=[c]", "test_envs=[d]", "test_envs=[c, d]")
        return [sweep_plan_of(tmp_path, text, *search, each).searches[0].example for each in hidden]

    hiding_c, hiding_d, hiding_both = trials(with_shared_units(tmp_path))
    assert hiding_c.key not in (hiding_d.key, hiding_both.key)
    assert hiding_both.spec.copies is None
    without_units = annotated_sweep(tmp_path, *blobs(240)[:2], np.repeat([*"abcd"], 60))
    assert len({trial.key for trial in trials(without_units)}) == 1


def test_the_oracle_shares_no_unit_with_what_is_reported(tmp_path):
    _, [job] = jobs_of(tmp_path, with_shared_units(tmp_path), *PROTOCOL, "test_envs=[c, d]")
    reported, for_oracle = (set().union(*units_by_split(job)[split].values()) for split in ("ood_test", "oracle_valid"))
    assert len(reported | for_oracle) == 100
    assert reported.isdisjoint(for_oracle)


def test_leave_one_out_selects_on_no_unit_of_the_test_environment(tmp_path):
    text = with_shared_units(tmp_path)
    _, jobs = jobs_of(tmp_path, text, *PROTOCOL, "select=leave-one-out", "test_envs=[d]")
    [extra] = (job for job in jobs if job.spec.test_envs == ["c", "d"])
    units = units_by_split(extra)
    assert units["ood_test"]["c"] | units["oracle_valid"]["c"] == set(range(140, 180))
    assert extra.spec.key != plan(tmp_path, text, *PROTOCOL, "test_envs=[c, d]")[0].key


def test_copies_that_only_the_oracles_division_meets_are_in_the_key(tmp_path):
    inputs, labels, environments = blobs()
    tested = np.flatnonzero(environments == "c")
    inputs[tested[:10]], labels[tested[:10]] = inputs[tested[10:20]], labels[tested[10:20]]
    text = arrays_sweep(tmp_path, inputs, labels, environments)

    def keys(*overrides):
        options = (f"datasets.Mine.find_copies={value}" for value in ("true", "false"))
        return {plan(tmp_path, text, option, *overrides)[0].key for option in options}

    assert (len(keys()), len(keys("oracle_fraction=0.2"))) == (1, 2)
