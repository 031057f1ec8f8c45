"""A fine-tuning step on the Amazon reviews, beside transformers' own classifier with padding to the batch.

Both get the same texts in turn, on one thread. Only our time includes tokenising.

    python benchmarks/text_step.py [STEPS]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import show
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.sweeps.config.sweep_file import read_sweep
from shiftsweep.sweeps.planning.data_sources import DataSources
from shiftsweep.sweeps.planning.expansion import expand_sweep
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.sweeps.planning.sweep_plan import SweepPlan
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training.replay import trainer_for
from shiftsweep.trainables.training.setup import Setup

NAME = "distilbert/distilbert-base-uncased"


def our_setup(folder: Path, max_length: int) -> Setup:
    model = {"use": "huggingface", "name": NAME, "max_length": max_length}
    block = {"train_envs": ["books"], "test_envs": ["dvd"], "batch_size": 16, "precision": "float32", "model": model}
    described = {"seeds": [0], "datasets": {"AmazonReviews": block}, "algorithms": {"ERM": {}}}
    (folder / "sweep.yaml").write_text(json.dumps(described))
    results = Results(folder / "results")
    sweep = expand_sweep(read_sweep(folder / "sweep.yaml", [], results=results))
    data = DataSources(sweep, Folders.choose(), results)
    return JobFactory(data, results).job(SweepPlan(sweep, data, results).runs()[0]).set_up()


def compare(setup: Setup, max_length: int, steps: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    theirs = AutoModelForSequenceClassification.from_pretrained(NAME).train()
    optimizer = torch.optim.AdamW(theirs.parameters(), 2e-5, fused=True)
    texts, seconds = setup.data.environments["books"].all_inputs, []
    with running(setup.network, torch.device("cpu"), setup.precision, setup.chunk, 1) as engine:
        trainer = trainer_for(setup, engine)
        for step in range(1, steps + 2):
            [[examples]] = (part.pieces for part in setup.sampler.draw(setup.spec.seed, step))
            batch = texts[examples.rows][:, 0].tolist()
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=max_length, return_tensors="pt")
            start = time.process_time()
            trainer.update()
            middle = time.process_time()
            theirs(**tokens, labels=torch.from_numpy(examples.labels)).loss.backward()
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            seconds.append((middle - start, time.process_time() - middle))
    # The first step also allocates the optimizer's state.
    ours, plain = torch.tensor(seconds[1:]).mean(dim=0).tolist()
    show("text_step", max_length=max_length, ours_seconds=ours, transformers_seconds=plain)


if __name__ == "__main__":
    # At 32 tokens nearly every text is cut, so there is no padding to save.
    for length in (32, 256):
        with tempfile.TemporaryDirectory() as temporary:
            compare(our_setup(Path(temporary), length), length, int(sys.argv[1]) if sys.argv[1:] else 5)
