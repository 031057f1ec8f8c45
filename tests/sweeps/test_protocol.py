"""`protocol: domainbed`: what it plans, and what its rules select from real runs."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from support import TINY, sweep_file, sweep_plan_of, train
from table_support import edit_record, invented, table

from shiftsweep.datasets.base import Dataset
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.config.protocol import BENCHMARKS
from shiftsweep.sweeps.config.registry import BUILT_IN
from shiftsweep.sweeps.config.sweep_file import read_sweep
from shiftsweep.sweeps.importing.domainbed import import_domainbed
from shiftsweep.sweeps.planning.expansion import expand_sweep
from shiftsweep.sweeps.planning.launch_file import describe_launch
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results

SMALL = """
name: small
protocol: domainbed
seeds: [0, 1]
num_samples: 2
defaults: {model: {use: mlp, width: 16}, max_steps: 30, eval_every: 5, eval_sample: 8, lr: {loguniform: [0.02, 0.2]}}
datasets:
  RotatedDigits: {angles: [0, 30, 60]}
algorithms:
  ERM: {}
"""
LEAVE_ONE_OUT = "select=leave-one-out"


def one_line(dataset="PACS", algorithm="ERM"):
    return f"protocol: domainbed\ndatasets: {{{dataset}: }}\nalgorithms: {{{algorithm}: }}\n"


def templates(folder, text, *overrides):
    return expand_sweep(read_sweep(sweep_file(folder, text), list(overrides))).templates


def shown(results, *arguments):
    return json.loads(table(results, "--format", "json", *arguments))


def test_pacs_has_domainbeds_runs_and_settings(tmp_path):
    planned = templates(tmp_path, one_line(algorithm="IRMv1"), LEAVE_ONE_OUT)
    assert Counter(len(each.test_envs) for each in planned) == {1: 240, 2: 360}
    by_draw = {(each.seed, each.labels.setting["draw"]): each for each in planned}
    assert len({each.settings.lr for each in by_draw.values()}) == 3 * 19 + 1
    assert all(each.settings == by_draw[each.seed, each.labels.setting["draw"]].settings for each in planned)
    for (_, draw), each in by_draw.items():
        settings, algorithm = each.settings, each.algorithm
        assert (each.model.timm_name, settings.max_steps, settings.eval_every) == ("resnet50.tv_in1k", 5001, 300)
        assert settings.augment and settings.eval_augment and algorithm.reset_optimizer
        assert not algorithm.rescale or algorithm.penalty_weight <= 1
        drawn = settings.lr, settings.batch_size, settings.weight_decay, each.model.dropout, algorithm.penalty_weight
        if draw == "0":
            assert (*drawn, algorithm.warmup_steps) == (5e-5, 32, 0, 0, 100, 500)
        else:
            bounds = [(1e-5, 10**-3.5), (8, 45), (1e-6, 1e-2), (0, 0.5), (0.1, 1e5)]
            assert all(low <= value <= high for value, (low, high) in zip(drawn, bounds, strict=True))
    assert {each.model.dropout for each in planned} == {0, 0.1, 0.5}


@pytest.mark.parametrize(
    ("dataset", "model", "lr", "every"),
    [
        ("RotatedMNIST", "MnistCNN", 1e-3, 100),
        ("DomainBedColoredMNIST", "MnistCNN", 1e-3, 100),
        ("RotatedDigits", "MLP", 1e-3, 100),
        *((name, "ResNet50", 5e-5, 300) for name in ("VLCS", "OfficeHome", "TerraIncognita", "OfficeCaltech10")),
        ("DomainNet", "ResNet50", 5e-5, 1000),
    ],
)
def test_each_dataset_has_its_model_and_interval(tmp_path, dataset, model, lr, every):
    planned = templates(tmp_path, one_line(dataset), "num_samples=1", "seeds=[0]")
    settings, environments = planned[0].settings, BUILT_IN[Dataset][dataset]().environments()
    assert (type(planned[0].model).__name__, settings.lr, settings.eval_every) == (model, lr, every)
    assert settings.eval_augment == (model == "ResNet50")
    assert [each.labels.held_out for each in planned] == environments
    assert dataset not in BENCHMARKS or set(BENCHMARKS[dataset].environments) == set(environments)


def test_every_algorithm_can_be_drawn(tmp_path):
    names = list(ALGORITHMS)
    planned = templates(tmp_path, one_line(algorithm=": , ".join(names)), "test_envs=[photo]", "seeds=[0]")
    assert Counter(each.labels.algorithm for each in planned) == dict.fromkeys(names, 20)
    assert {each.settings.batch_size for each in planned if each.labels.algorithm == "ARM"} == {8}


def test_the_file_overrides_the_protocol_and_the_launch_names_that(tmp_path):
    text = one_line(algorithm="ERM: {lr: 1e-4}, CORAL") + "defaults: {model: resnet18, max_steps: 5001}\n"
    plan = sweep_plan_of(tmp_path, text, "num_samples=6", "test_envs=[sketch]", "checkpoint_seconds=1")
    specs = [run.spec for run in plan.runs() if run.algorithm == "ERM"]
    assert {(spec.settings.lr, spec.model.timm_name) for spec in specs} == {(1e-4, "resnet18.tv_in1k")}
    assert len({spec.model.dropout for spec in specs}) > 1
    assert set(describe_launch(plan.file, plan.runs()).protocol.departures) == {
        "num_samples=6 (not 20)",
        "model=resnet18",
        "test_envs=[sketch]",
        "lr=0.0001 for ERM",
    }


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        (SMALL, "best=ood_test/acc", "no step rule may read the test environment"),
        (SMALL, "search={}", "draws its settings at random"),
        (SMALL, "select=ood_test/acc", "oracle"),
        (TINY, LEAVE_ONE_OUT, "needs `protocol: domainbed`"),
        (SMALL.replace("0, 30, 60", "0, 30"), LEAVE_ONE_OUT, "two or more training environments"),
        (SMALL.replace("ERM", "CORAL"), LEAVE_ONE_OUT, "extra run"),
    ],
)
def test_what_the_protocol_cannot_do_is_refused(tmp_path, text, override, message):
    with pytest.raises(InputError, match=message):
        templates(tmp_path, text, override)


def test_the_published_values_stand_under_the_matching_environment_and_rule(tmp_path):
    text = one_line("TerraIncognita", "ERM: , IRMv1: , Mine: {use: ERM, sam: 0.05}, MTL")
    results = invented(tmp_path, [None] * 16, "num_samples=1", "seeds=[0]", text=text)
    content = shown(results, "--select", "oracle")
    published = {(c["algorithm"], c["held_out"]): c["published"] for c in content["cells"] if c["metric"] == "acc"}
    assert [published["ERM", f"location_{number}"] for number in (100, 38, 43, 46)] == [59.4, 49.3, 60.1, 43.2]
    assert (published["IRMv1", "Average"], published["Mine", "Average"]) == (50.5, None)
    assert all(text in content["caption"] for text in ("population SD of 3 trials", "with some departures"))
    assert all(text in " ".join(content["notes"]) for text in ("its MTL read noise", "sam=0.05"))


def test_an_ordinary_sweep_takes_a_rules_name_as_its_metric(tmp_path):
    values = [{"id_valid": 90, "ood_test": 60}, {"id_valid": 80, "ood_test": 70}]
    results = invented(tmp_path, values, "lr={grid_search: [0.1, 0.2]}", "select=training-domain")
    for arguments, expected in [((), 60), (("--select", "training-domain"), 60), (("--select", "oracle"), 70)]:
        assert shown(results, "--row", "ood_test/acc", *arguments)["cells"][0]["mean"] == pytest.approx(expected)
    with pytest.raises(ResultsError, match="protocol: domainbed"):
        table(results, "--select", "leave-one-out")
    with pytest.raises(InputError, match="which was trained"):
        import_domainbed(tmp_path, "tiny", results)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocol")
    results, singles = train(folder, SMALL)
    with pytest.raises(ResultsError, match="Add `select: leave-one-out`"):
        table(results, "--select", "leave-one-out")
    _, records = train(folder, SMALL, LEAVE_ONE_OUT)
    assert len(records) == 2 * len(singles) == 24 and all(record in records for record in singles)
    return results


@pytest.fixture
def copied(trained, tmp_path):
    return Results(shutil.copytree(trained.root, tmp_path / "results"))


def cell_of(results, rule, metric="acc", *arguments):
    cells = shown(results, "--select", rule, *arguments)["cells"]
    return next(cell for cell in cells if (cell["held_out"], cell["metric"]) == ("60", metric))


@pytest.mark.parametrize("rule", ["training-domain", "leave-one-out", "oracle"])
def test_a_rule_reports_what_training_to_its_step_gives(trained, tmp_path, rule):
    runs = trained.launches()[-1].runs
    curves = {
        (run.seed, run.setting["draw"], run.held_out): {point.step: point.scores for point in trained.history(run.key)}
        for run in runs
    }

    def read(seed, draw, step):
        scores = curves[seed, draw, "60"][step]
        if rule == "oracle":
            return scores["oracle_valid"]["60"]["acc"] if step == 30 else -1
        if rule == "training-domain":
            return scores["id_valid"]["0"]["acc"] + scores["id_valid"]["30"]["acc"]
        return sum(curves[seed, draw, f"{env} + 60"][step]["ood_test"][env]["acc"] for env in ("0", "30"))

    for seed, (accuracy, ece) in enumerate(
        zip(*(cell_of(trained, rule, m)["runs"] for m in ("acc", "ece")), strict=True)
    ):
        draw, step = max(((d, s) for d in "10" for s in range(5, 31, 5)), key=lambda pair: read(seed, *pair))
        assert (next(run.setting["draw"] for run in runs if run.key == ece["key"]), ece["step"]) == (draw, step)
        # The same run outside the protocol, with no checks on the way.
        settings = trained.record(ece["key"]).spec.settings
        text = TINY.replace("RotatedDigits: {}", "RotatedDigits: {angles: [0, 30, 60], oracle_fraction: 0.2}")
        overrides = [f"{name}={settings[name]}" for name in ("lr", "batch_size")]
        _, [again] = train(tmp_path, text, f"seeds=[{seed}]", f"max_steps={step}", *overrides)
        expected = again["scores"]["ood_test"]["60"]
        assert (accuracy["value"], ece["value"]) == pytest.approx((100 * expected["acc"], 100 * expected["ece"]))
        assert (expected["n"], again["scores"]["oracle_valid"]["60"]["n"]) == (479, 120)


def test_an_environment_is_divided_alike_whether_it_trains_or_is_tested(trained):
    runs = {run.held_out: run.key for run in trained.launches()[-1].runs if run.seed == 0}
    tested, training = trained.predictions(runs["60"]), trained.predictions(runs["0"])
    for ours, theirs in [("ood_test", "id_train"), ("oracle_valid", "id_valid")]:
        np.testing.assert_array_equal(tested[f"{ours}/60/labels"], training[f"{theirs}/60/labels"])


def test_logits_of_another_step_never_stand_in(trained):
    arguments = ["--select", "leave-one-out", "--row", "ood_test/ece"]
    plain, rescored = (shown(trained, *arguments, *more) for more in ([], ["--ece", "equal-mass"]))
    dropped = 0
    for whole, cell in list(zip(plain["cells"], rescored["cells"], strict=True))[:3]:
        kept = [run["key"] for run in whole["runs"] if run["step"] in (trained.record(run["key"]).step, 30)]
        assert [run["key"] for run in cell["runs"]] == kept
        dropped += 2 - len(kept)
    assert dropped and "These trials chose another step" in " ".join(rescored["notes"])


def test_lost_runs_are_passed_over_and_named(copied):
    first, second = cell_of(copied, "training-domain")["runs"]
    copied.run_file(first["key"], RunFile.RECORD).unlink()
    edit_record(copied, second["key"], outcome="diverged", scores={}, milestones=[])
    now = cell_of(copied, "training-domain")["runs"]
    assert now[0]["key"] != first["key"] and now[1] == second
    assert not {first["key"], second["key"]} & {run["key"] for run in cell_of(copied, "oracle")["runs"]}
    notes = " ".join(shown(copied, "--select", "training-domain")["notes"])
    assert "(1 missing)" in notes and "fewer draws" in notes and "chose a run that diverged" in notes


def test_leave_one_out_serves_each_point_of_a_grid_of_test_environments(trained, copied):
    grid = "datasets.RotatedDigits.test_envs={grid_search: [[0], [60]]}"
    results, _ = train(copied.root.parent, SMALL, LEAVE_ONE_OUT, grid)
    arguments = ("--select", "leave-one-out", "--row", "ood_test/acc")
    of_each = {cell["held_out"]: cell["mean"] for cell in shown(trained, *arguments)["cells"]}
    assert [cell["mean"] for cell in shown(results, *arguments)["cells"]] == [of_each["0"], of_each["60"]]


def test_a_shift_study_keeps_its_usual_test_environments(tmp_path):
    first = templates(tmp_path, one_line("CIFAR10"), "num_samples=1")[0]
    assert (first.train_envs, first.test_envs) == (["cifar10"], ["cifar10-test", "cifar10.1"])


def test_a_step_rule_of_the_files_own_leaves_only_the_draw_to_choose(tmp_path):
    results, _ = train(tmp_path, SMALL, LEAVE_ONE_OUT, "best=id_valid/ece", "seeds=[0]", "test_envs=[60]")
    for rule in ("training-domain", "leave-one-out", "oracle"):
        content = shown(results, "--select", rule)
        [run] = content["cells"][0]["runs"]
        assert run["step"] == results.record(run["key"]).step and "by id_valid/ece" in content["caption"]


def test_the_notes_describe_the_draw_that_each_trial_chose(tmp_path):
    drawn = ("average={use: ema, decay: {uniform: [0.5, 0.9]}}", "sampler={choice: [pooled, class_balanced]}")
    results, records = train(tmp_path, SMALL, *drawn, "num_samples=1", "seeds=[0, 1, 2]", "test_envs=[60]")
    printed, specs = shown(results), [record["spec"] for record in records]
    text = " ".join([printed["caption"], *printed["notes"]])
    assert len({spec["settings"]["sampler"] for spec in specs}) == 2
    for spec in specs:
        decay, sampler = spec["settings"]["average"]["decay"], spec["settings"]["sampler"]
        assert f"(seed={spec['seed']}): an exponential moving average (decay {decay})" in text
        assert f"({sampler})" in text
