import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, log_loss
from torchmetrics.functional.classification import multiclass_calibration_error

from shiftsweep.analysis.stats.calibration import (
    Estimator,
    debiased_ece,
    equal_mass_bins,
    equal_mass_ece,
    smooth_ece,
    sweep_ece,
)
from shiftsweep.trainables.metrics import ece, equal_width_bins, score, top_label
from shiftsweep.trainables.metrics.temperature import BOUNDS, fit_temperature

seeds = st.integers(0, 2**31)


def predictions(seed, n=300, classes=5):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (n, classes))
    return logits, (logits + random.gumbel(size=logits.shape) * 1.5).argmax(axis=1)


def test_full_confidence_shares_the_last_bin():
    assert ece(np.array([0.95, 1.0]), np.array([True, False])) == pytest.approx(0.475)


def test_a_bin_holds_its_upper_edge():
    assert equal_width_bins(np.array([0.3, 0.6, 0.7, 1.0, 0.30001]), 10).tolist() == [2, 5, 6, 9, 3]


def test_values_that_look_like_probabilities_are_still_logits():
    assert top_label(np.array([[0.9, 0.1]]), np.array([0]))[0] == pytest.approx(0.690, abs=5e-4)


def test_half_precision_logits_keep_their_confidence():
    assert top_label(np.array([[7, 0]], np.float16), np.array([0]))[0] == pytest.approx(0.99909, abs=1e-5)


def test_batches_bias_ece_and_the_whole_split_does_not():
    confidence, correct = np.full(10, 0.8), np.array([1, 1, 1, 1, 1, 1, 1, 1, 0, 0], bool)
    assert Estimator()(confidence, correct) == pytest.approx(0, abs=1e-12)
    assert {round(Estimator(batch=5)(confidence, correct, seed), 9) for seed in range(20)} == {0, 0.2}


def test_binary_ece_is_top_label():
    positive = np.repeat([0.2, 0.8], 5)
    logits = np.log(np.stack([1 - positive, positive], axis=1))
    assert score(logits, np.array([1, 1, 0, 0, 0, 1, 1, 1, 1, 1]))["ece"] == pytest.approx(0, abs=1e-12)


def test_a_nan_logit_is_never_scored():
    with pytest.raises(ValueError, match="not finite"):
        score(np.array([[1.0, 0], [np.nan, 0]]), np.array([0, 0]))


@given(seeds, st.integers(1, 30))
def test_scores_agree_with_torchmetrics_and_scikit_learn(seed, bins):
    logits, labels = predictions(seed)
    probabilities = torch.tensor(logits).softmax(dim=1)
    expected = multiclass_calibration_error(probabilities, torch.tensor(labels), 5, bins)
    assert ece(*top_label(logits, labels), bins) == pytest.approx(expected.item(), abs=1e-5)
    scores = score(logits, labels)
    assert scores["nll"] == pytest.approx(log_loss(labels, probabilities.numpy()))
    assert scores["brier"] == pytest.approx(brier_score_loss(labels, probabilities.numpy()))
    assert scores["overconfidence"] == pytest.approx(probabilities.amax(dim=1).mean().item() - scores["acc"])


def test_equal_mass_and_debiased_values_worked_out_on_paper():
    confidence, correct = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 1.0]), np.array([0, 0, 0, 1, 1, 0], bool)
    # Two bins: accuracies 0 and 2/3, confidences 0.6 and 0.9.
    assert equal_mass_ece(confidence, correct, 2) == pytest.approx((0.6 + 7 / 30) / 2)
    assert debiased_ece(confidence, correct, 2) == pytest.approx(np.sqrt((0.36 + (7 / 30) ** 2 - 1 / 9) / 2))
    assert debiased_ece(confidence, correct, 6) == 0


@given(seeds, st.sampled_from(["equal-width", "equal-mass", "debiased", "sweep", "smooth"]))
def test_order_never_matters_even_with_ties(seed, name):
    confidence, correct = top_label(*predictions(seed, 80))
    confidence, order = confidence.round(1), np.random.default_rng(seed).permutation(80)
    assert Estimator(name)(confidence, correct) == pytest.approx(Estimator(name)(confidence[order], correct[order]))


@given(seeds, st.integers(1, 60), st.sampled_from([1, 9]))
def test_monotonic_sweep_against_its_definition(seed, n, digits):
    confidence, correct = top_label(*predictions(seed, n))
    confidence, best = confidence.round(digits), 1
    for bins in range(2, n + 1):
        bin_of = equal_mass_bins(confidence, bins)
        accuracies = [correct[bin_of == number].mean() for number in np.unique(bin_of)]
        if accuracies != sorted(accuracies):
            break
        best = bins
    assert sweep_ece(confidence, correct) == pytest.approx(equal_mass_ece(confidence, correct, best))


@pytest.mark.parametrize("seed", range(3))
def test_smooth_ece_is_the_fixed_point_of_a_direct_integral(seed):
    confidence, correct = top_label(*predictions(seed))
    width, t = smooth_ece(confidence, correct), np.linspace(0, 1, 2001)[:, None]
    images = [sign * confidence + shift for sign in (1, -1) for shift in (-2, 0, 2)]
    kernel = sum(np.exp(-0.5 * ((t - image) / width) ** 2) for image in images) / (width * np.sqrt(2 * np.pi))
    assert np.trapezoid(np.abs(kernel @ (correct - confidence)) / 300, t[:, 0]) == pytest.approx(width, abs=2e-4)


def test_the_floor_is_the_binomial_mean_deviation():
    from scipy.stats import binom

    right = np.arange(101)
    expected = binom.pmf(right, 100, 0.8) @ np.abs(right / 100 - 0.8)
    floors = [Estimator().floor(np.full(100, 0.8), seed) for seed in range(20)]
    assert np.mean(floors) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("logit", [4, 0.5])
def test_temperature_worked_out_on_paper(logit):
    assert fit_temperature([(np.tile([logit, 0.0], (4, 1)), np.array([0, 0, 0, 1]))]) == pytest.approx(
        logit / np.log(3)
    )


def test_temperature_is_bounded_when_every_example_is_right():
    for logit in (4.0, 4000.0):
        assert BOUNDS[0] <= fit_temperature([(np.tile([logit, 0], (4, 1)), np.zeros(4, int))]) <= BOUNDS[1]


@given(seeds)
def test_temperature_minimises_nll(seed):
    logits, labels = predictions(seed)
    fitted = fit_temperature([(logits, labels)])
    others = [score(logits / temperature, labels)["nll"] for temperature in (1, fitted * 0.99, fitted * 1.01)]
    assert score(logits / fitted, labels)["nll"] <= min(others)
