"""The three rules, on cases worked out on paper."""

import json

import pytest

from shiftsweep.analysis.summary import domainbed
from shiftsweep.analysis.summary.selection import RULES, Draw, Rule, best
from shiftsweep.trainables.store.launches import StoredBenchmark, StoredProtocol


def scores(**splits):
    return {split: {env: {"acc": value} for env, value in envs.items()} for split, envs in splits.items()}


def chosen(rule, *draws):
    found = best(candidate for draw in draws for candidate in Rule(rule).candidates(draw))
    return found and (found.draw, found.step)


def validating(number, *pairs):
    """With nothing of the test environment, so a rule that read it would raise."""
    return Draw(number, {step: scores(id_valid={"a": a, "b": b}) for step, (a, b) in enumerate(pairs)}, len(pairs) - 1)


def test_training_domain_takes_the_best_plain_mean():
    first, second = validating(0, (0.9, 0.1), (0.5, 0.75)), validating(1, (0.6, 0.6), (0.95, 0.2))
    assert chosen("training-domain", first, second) == (0, 1)


def test_a_tie_goes_to_the_later_draw_and_its_earlier_step():
    draws = [validating(number, (0.1, 0.1), (0.5, 0.5), (0.5, 0.5)) for number in (0, 2, 1)]
    assert chosen("training-domain", *draws) == (2, 1)


def test_the_oracle_takes_only_last_steps():
    def draw(number, values, last_step):
        return Draw(number, {step: scores(oracle_valid={"t": value}) for step, value in enumerate(values)}, last_step)

    assert chosen("oracle", draw(0, [0.9, 0.3], 1), draw(1, [0.1, 0.4], 1), draw(2, [1.0], None)) == (1, 1)


def test_leave_one_out_needs_every_extra_run_at_a_step():
    def extra(env, *values):
        return {step: scores(ood_test={env: value}) for step, value in enumerate(values)}

    steps = dict.fromkeys(range(3), scores())
    whole = Draw(0, steps, 2, {"a": extra("a", 0.2, 0.6, 0.7), "b": extra("b", 0.2, 0.6, 0.4)})
    cut = Draw(1, steps, 2, {"a": extra("a", 0.1, 1.0, 1.0), "b": extra("b", 0.1)})
    lacking = Draw(2, steps, 2, {"a": extra("a", 1.0, 1.0, 1.0), "b": {}})
    assert chosen("leave-one-out", whole, cut, lacking) == (0, 1)
    assert chosen("leave-one-out", lacking) is None


def test_each_published_average_is_the_mean_of_its_environments():
    with open(domainbed.__file__.removesuffix(".py") + ".json") as file:
        stored = json.load(file)
    rows = [(name, row) for name in stored for rule in RULES for row in stored[name][rule].values()]
    assert len(rows) == 7 * 3 * 14
    for name, (*cells, average) in rows:
        assert len(cells) == len(domainbed.ENVIRONMENTS[name])
        assert sum(mean for mean, _ in cells) / len(cells) == pytest.approx(average[0], abs=0.1)


@pytest.mark.parametrize(("held_out", "whole"), [("acps", [86.7, 0.3]), ("s", [82.7, 1.1]), ("as", None)])
def test_the_published_average_needs_every_environment(held_out, whole):
    pacs = StoredBenchmark(name="PACS", environments=list("acps"), held_out=list(held_out))
    protocol = StoredProtocol(benchmarks={"Mine": pacs}, algorithms={"ERM": "ERM", "New": "New"})
    values = domainbed.published_under("oracle", protocol).values
    assert values["Mine"].keys() == {"ERM"}
    assert values["Mine"]["ERM"].get("ood_test/acc") == whole
