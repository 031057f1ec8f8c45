"""The coverage of 90% conformal sets without a shift. python benchmarks/conformal_coverage.py [REPEATS]

Each repeat draws new validation and test examples of 5 classes, for a network that is overconfident and biased.
"""

import sys

import numpy as np

from shiftsweep.analysis.stats.decisions import covered_and_sizes, least_p_value, p_values, threshold
from shiftsweep.trainables.metrics import log_softmax
from shiftsweep.trainables.metrics.calibrators import CALIBRATORS, TEMPERATURE, out_of_fold

LEVEL, CLASSES, TESTED, CHECKS, MEMBERS = 0.9, 5, 500, 20, 3
random = np.random.default_rng(0)


def examples(n: int, checks: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Logits at each of several equally good checks or networks, and labels."""
    true = 3 * random.normal(size=(n, CLASSES))
    labels = (true + random.gumbel(size=true.shape)).argmax(axis=1)
    return 2 * (true + 0.5 * random.normal(size=(checks, n, CLASSES))) + np.arange(CLASSES) / 2, labels


def coverage(valid: np.ndarray, valid_labels: np.ndarray, test: np.ndarray, test_labels: np.ndarray) -> float:
    scores = log_softmax(valid)[np.arange(len(valid)), valid_labels]
    return covered_and_sizes(log_softmax(test), test_labels, threshold(scores, LEVEL))[0].mean()


def ensemble_coverage(n: int) -> float:
    """Each member has validation examples of its own."""
    (tests, test_labels), ranked = examples(TESTED, MEMBERS), []
    for test in tests:
        (valid,), labels = examples(n)
        ranked.append(p_values(log_softmax(valid)[np.arange(n), labels], log_softmax(test)))
    return covered_and_sizes(np.mean(ranked, axis=0), test_labels, least_p_value(LEVEL))[0].mean()


def one_repeat(n: int) -> dict[str, float]:
    (checks, labels), ((test,), test_labels) = examples(n, CHECKS), examples(TESTED)
    best = checks[(checks.argmax(axis=2) == labels).mean(axis=1).argmax()]
    found = {"no calibrator": coverage(checks[0], labels, test, test_labels)}
    found[f"the best of {CHECKS} checks"] = coverage(best, labels, test, test_labels)
    environments = [(checks[0][half], labels[half]) for half in np.array_split(np.arange(n), 2)]
    for name, fit in CALIBRATORS.items():
        fitted = fit(environments)
        found[f"{name}, as fitted"] = coverage(fitted(checks[0]), labels, fitted(test), test_labels)
        if name != TEMPERATURE:
            held_out = np.concatenate(out_of_fold(name, environments))
            found[f"{name}, out of fold"] = coverage(held_out, labels, fitted(test), test_labels)
    return found


repeats = int(sys.argv[1]) if sys.argv[1:] else 200
for n in (99, 999):
    results = [one_repeat(n) | {f"an ensemble of {MEMBERS}": ensemble_coverage(n)} for _ in range(repeats)]
    for case in results[0]:
        values = 100 * np.array([each[case] for each in results])
        print(f"{n:4} examples  {case:30} {values.mean():.1f} ± {values.std() / np.sqrt(repeats):.1f} (standard error)")
