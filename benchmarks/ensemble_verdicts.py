"""Whether an ensemble's ± and its tests keep their level. python benchmarks/ensemble_verdicts.py [REPEATS]

Small networks are trained on scikit-learn's digits and tested on noisy ones. Each repeat draws a sweep's seeds from
them. The true value of a difference is its mean over the repeats, and the 95% interval should miss it 5% of the time.
"""

import sys
import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from shiftsweep.analysis.stats.ensembles import mean_prediction, pseudo_values
from shiftsweep.analysis.stats.paired import ALPHA, paired_difference
from shiftsweep.trainables.metrics import ece

NETWORKS, TRAINED = 120, 1000
random = np.random.default_rng(0)
inputs, labels = load_digits(return_X_y=True)
tested, truth = inputs[TRAINED:] / 16 + random.normal(0, 0.3, inputs[TRAINED:].shape), labels[TRAINED:]


def trained(seed: int) -> np.ndarray:
    rows = np.random.default_rng(seed).permutation(TRAINED)[:800]
    network = MLPClassifier((32,), learning_rate_init=0.02, max_iter=15, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        return network.fit(inputs[rows] / 16, labels[rows]).predict_log_proba(tested)


def scores(members: np.ndarray) -> tuple[float, float, float]:
    mean = mean_prediction(members)
    correct = mean.argmax(axis=1) == truth
    return correct.mean(), ece(np.exp(mean.max(axis=1)), correct), -mean[np.arange(len(truth)), truth].mean()


def ensemble(seeds: np.ndarray) -> np.ndarray:
    """Pseudo-values, of shape (metrics, seeds)."""
    whole = scores(networks[seeds])
    without = np.transpose([scores(networks[np.delete(seeds, index)]) for index in range(len(seeds))])
    return np.array([pseudo_values([value] * len(seeds), rest) for value, rest in zip(whole, without, strict=True)])


def missed(differences: np.ndarray, level: float = ALPHA) -> float:
    """From (repeats, seeds)."""
    return np.mean([paired_difference(list(each)).p < level for each in differences - differences.mean()])


networks = np.array([trained(seed) for seed in range(NETWORKS)])
single = np.transpose([scores(network[None]) for network in networks])
repeats = int(sys.argv[1]) if sys.argv[1:] else 2000
print("Misses against its own members, other runs and another ensemble; as a constant; and at most, at 0.5%")
print("seeds metric  ±/true SD", *(f"{title:>14}" for title in ("own", "other", "ensemble", "constant", "at 0.5%")))
for count in (3, 5, 8):
    draws = np.array([random.choice(NETWORKS, (2, count), replace=False) for _ in range(repeats)])
    ours, theirs = (np.array([ensemble(seeds) for seeds in draws[:, side]]) for side in (0, 1))
    for index, metric in enumerate(("acc", "ece", "nll")):
        values, own, other = ours[:, index], single[index][draws[:, 0]], single[index][draws[:, 1]]
        ratio = np.sqrt(values.var(axis=1, ddof=1).mean() / count) / values.mean(axis=1).std()
        constant = values.mean(axis=1, keepdims=True)
        differences = [values - own, values - other, values - theirs[:, index]]
        # Holm's method over ten comparisons needs the level to hold further out too.
        rates = [*map(missed, [*differences, constant - other]), max(missed(each, ALPHA / 10) for each in differences)]
        print(f"{count:5} {metric:6} {ratio:10.2f}", *(f"{rate:14.2%}" for rate in rates))
