"""How often the intervals over examples hold the true value, in simulated test sets of three classes.

python benchmarks/interval_coverage.py
"""

import sys
from collections import defaultdict

import numpy as np

from shiftsweep.analysis.stats.bootstrap import Bootstrap, least, metric_draws
from shiftsweep.trainables.metrics import ece, score, top_label

POPULATION = 1_000_000
TEST_SETS = {"100 examples": (100, 1), "1,000 examples": (1000, 1), "30 patients of 10 examples": (30, 10)}
OVERCONFIDENT = 2
"""The factor on a calibrated model's logits."""
GROUPS = 4


def sample(random: np.random.Generator, units: int, each: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A calibrated model's logits, the labels and the units. A unit's examples share a label and most of the noise."""
    labels = np.repeat(random.integers(3, size=units), each)
    noise = 0.8 * np.repeat(random.normal(size=(units, 3)), each, axis=0) + 0.6 * random.normal(size=(units * each, 3))
    return 1.5 * (1.5 * np.eye(3)[labels] + noise), labels, np.repeat(np.arange(units), each)


def coverage(units: int, each: int, repeats: int, population: int = POPULATION, draws: int = 1000) -> dict[str, float]:
    random, bootstrap, held = np.random.default_rng(0), Bootstrap(draws), defaultdict(list)
    logits, labels, _ = sample(random, population, 1)
    true = score(OVERCONFIDENT * logits, labels)
    for _ in range(repeats):
        logits, labels, unit = sample(random, units, each)
        found = {
            metric: metric_draws(bootstrap, metric, OVERCONFIDENT * logits, labels, unit)
            for metric in ("acc", "nll", "auroc", "f1", "ece")
        }
        calibrated = metric_draws(bootstrap, "ece", logits, labels, unit)
        groups = [np.flatnonzero(unit % GROUPS == group) for group in range(GROUPS)]
        worst = least([metric_draws(bootstrap, "acc", logits[rows], labels[rows], unit[rows]) for rows in groups])
        apart = metric_draws(bootstrap, "acc", logits, labels, np.arange(len(labels)))
        confidence, correct = top_label(logits, labels)
        resampled = [ece(confidence[rows], correct[rows]) for rows in random.integers(len(unit), size=(40, len(unit)))]
        cases = {
            "Accuracy": (found["acc"].interval(), true["acc"]),
            "NLL": (found["nll"].interval(), true["nll"]),
            "AUROC": (found["auroc"].interval(), true["auroc"]),
            "Macro F1": (found["f1"].interval(), true["f1"]),
            "Worst accuracy of four equal groups": (worst.interval(), true["acc"]),
            "ECE, overconfident": (found["ece"].interval(), true["ece"]),
            "ECE, calibrated": (calibrated.interval(), 0),
            "The difference of those two": ((found["ece"] - calibrated).interval(), true["ece"]),
            "For contrast: accuracy, ignoring units": (apart.interval(), true["acc"]),
            "For contrast: ECE, calibrated, by a plain bootstrap": (np.quantile(resampled, [0.025, 0.975]), 0),
        }
        for name, (interval, value) in cases.items():
            if interval is not None:
                held[name].append(interval[0] <= value <= interval[1])
    return {name: float(np.mean(values)) for name, values in held.items()}


if __name__ == "__main__":
    columns = [coverage(*sizes, repeats=int(sys.argv[1]) if sys.argv[1:] else 1000) for sizes in TEST_SETS.values()]
    print(f"| | {' | '.join(TEST_SETS)} |\n|---|{'--:|' * len(TEST_SETS)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.1%}' if name in column else '–' for column in columns)} |")
