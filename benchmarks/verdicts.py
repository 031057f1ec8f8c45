"""How often a verdict makes a false claim, and how often it finds a true gap, in simulated tables.

python benchmarks/verdicts.py
"""

import sys
from pathlib import Path

from harness import show

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from simulated_tables import share_that_finds_the_gap, share_that_rules_out_the_gap, share_with_a_false_claim

TABLES, TABLES_WITH_A_GAP = 5000, 1000
ENVIRONMENTS, GAP = 4, 3
SPREADS = {
    "2 methods": [1] * 2,
    "7 methods": [1] * 7,
    "29 methods": [1] * 29,
    "7, one other ten times as noisy": [1, 10] + [1] * 5,
    "7, the baseline five times as noisy": [5] + [1] * 6,
    "7, the baseline without spread": [0] + [1] * 6,
}

if __name__ == "__main__":
    for name, spreads in SPREADS.items():
        for seeds in (3, 5):
            options = {"seeds": seeds, "environments": ENVIRONMENTS, "seed_effect": 1}
            show(
                name,
                seeds=seeds,
                false_claims_percent=100 * share_with_a_false_claim(TABLES, spreads, **options),
                found_percent=100 * share_that_finds_the_gap(TABLES_WITH_A_GAP, spreads, gap=GAP, **options),
                ruled_out_percent=100 * share_that_rules_out_the_gap(TABLES_WITH_A_GAP, spreads, gap=1, **options),
            )
