"""Waterbirds' real labels, backgrounds and splits, with invented features in place of its images."""

import numpy as np
import pandas as pd
from support import train

from shiftsweep.trainables.metrics import lookup

SWEEP = """
name: waterbirds-metadata
seeds: [0]
defaults: {model: {use: mlp, width: 32, depth: 1}, max_steps: 500, eval_every: 500, lr: 1e-2}
datasets:
  Birds:
    use: Table
    path: birds.csv
    columns: {label: y, group: a, split: split}
    splits: {train: 0, valid: 1, test: 2}
algorithms:
  ERM: {}
  GroupDRO: {}
  JTT: {}
  DFR: {}
"""
OFFICIAL_COUNTS = {
    "id_train": [3498, 184, 56, 1057],
    "id_valid": [467, 466, 133, 133],
    "ood_test": [2255, 2255, 642, 642],
}
"""By (bird, background): land on land, land on water, water on land, and water on water."""


def write_birds(metadata, folder):
    """The background is plain to see. The bird alone gives 84.1% in every group, which no worst group can exceed."""
    birds = pd.read_csv(metadata / "metadata.csv.gz")[["y", "a", "split"]]
    features = np.random.default_rng(0).normal(size=(len(birds), 8))
    features[:, :2] += (2 * birds[["y", "a"]].to_numpy() - 1) * [1, 3]
    birds.join(pd.DataFrame(features).add_prefix("feature")).to_csv(folder / "birds.csv", index=False)


def test_erm_fails_the_rare_groups_and_group_dro_and_dfr_do_not(tmp_path, real_data):
    write_birds(real_data("Waterbirds-metadata"), tmp_path)
    results, records = train(tmp_path, SWEEP)
    erm, resampled, group_dro, jtt, dfr = (lookup(record["scores"], "ood_test/worst/acc") for record in records)
    assert erm < 0.4
    # GroupDRO overfits the 56 training examples of the rarest group a little.
    assert min(resampled, group_dro) > 0.6
    assert dfr > 0.75
    assert jtt > erm + 0.2

    def counts(record):
        saved = results.predictions(record["key"])
        groups = {
            split: 2 * saved[f"{split}/all/labels"] + saved[f"{split}/all/attributes"] for split in OFFICIAL_COUNTS
        }
        return {split: np.bincount(each).tolist() for split, each in groups.items()}

    assert list(map(counts, records)) == [OFFICIAL_COUNTS] * 4 + [OFFICIAL_COUNTS | {"id_valid": [234, 233, 66, 66]}]
    assert records[-1]["refit_examples"] == 1199 - 599
