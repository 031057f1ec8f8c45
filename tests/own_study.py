"""A user's folder, driven through the command line in this process."""

import io
import json

import numpy as np
import pandas as pd
import yaml
from command_line import CommandLine
from PIL import Image

from shiftsweep import analysis, trainables

SITES = ["north", "south", "west"]
SETTINGS = {"model": {"use": "mlp", "width": 64}, "max_steps": 100, "eval_every": 1000, "batch_size": 32, "lr": 0.01}


class Study:
    """`dataset` is the block of the sweep file's one dataset. What a method is given is laid over it."""

    def __init__(self, folder, **dataset):
        self.folder, self.results, self.dataset, self.said = folder, folder / "results", dataset, ""

    def write(self, content, name="data.csv", **options):
        """A DataFrame, or text."""
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else content.to_csv(**{"index": False} | options)
        path.write_text(text, "utf-8")
        return path

    def pictures(self, names, pixels):
        for name, picture in zip(names, pixels, strict=True):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(picture)).save(self.folder / name)

    def command(self, *arguments, status=0):
        """Returns what it printed. Its messages are left in `said`."""
        found, printed, self.said = CommandLine(self.folder)(*arguments, "--results", self.results)
        assert found == status, self.said
        return printed

    def launch(self, datasets, *arguments, status=0):
        sweep = {"seeds": [0], "defaults": SETTINGS, "datasets": datasets, "algorithms": {"ERM": {}}}
        path = self.write(yaml.safe_dump(sweep, sort_keys=False), "sweep.yaml")
        return self.command("run", path, "--debug", "--no-mlflow", *arguments, status=status)

    def _block(self, options):
        return {"Mine": {name: value for name, value in (self.dataset | options).items() if value is not None}}

    def run(self, **options):
        self.launch(self._block(options))
        return self

    def refusal(self, **options):
        self.launch(self._block(options), status=2)
        return self.said

    def accuracy(self, split="ood_test", dataset="Mine"):
        cells = json.loads(self.command("table", "--row", f"{split}/acc", "--format", "json"))["cells"]
        [mean] = [cell["mean"] for cell in cells if cell["dataset"] == dataset and cell["scope"] is None]
        return mean

    def examples(self):
        return analysis.predictions(results=self.results)

    def sizes(self):
        """How many examples train or validate, and how many are tested."""
        tested = self.examples().split == "ood_test"
        return int((~tested).sum()), int(tested.sum())

    def key(self):
        [key] = set(analysis.load(results=self.results).key)
        return key

    def model(self):
        return trainables.load_model(self.key(), self.results)

    def features(self):
        fitted = self.model().preprocessing
        return sorted([*fitted["numbers"], *fitted["categories"]])

    def predict(self, path, *arguments):
        printed = self.command("predict", self.key(), path, *arguments)
        return list(pd.read_csv(io.StringIO(printed), dtype=str).prediction)

    def predict_refusal(self, path, *arguments):
        assert not self.command("predict", self.key(), path, *arguments, status=2)
        return self.said

    def divided_units(self, units):
        """Those that are in several splits. `units` is indexed by the examples' ids."""
        examples = self.examples()
        splits = examples.groupby(pd.Series(units).loc[examples.id].to_numpy()).split.nunique()
        return list(splits.index[splits > 1])


def table_study(folder, **options):
    return Study(folder, **{"use": "Table", "path": "data.csv", "test_envs": ["west"]} | options)


def manifest_study(folder, **options):
    return table_study(folder, **{"use": "Manifest", "image_size": 8} | options)


def arrays_study(folder, **options):
    return table_study(folder, use="Arrays", path="data.npz", **options)


def loans(rows=300):
    """A loan is late if its rate is above 15, and no rate is near that."""
    random = np.random.default_rng(0)
    late = random.random(rows) < 0.5
    return pd.DataFrame(
        {
            "rate": (random.uniform(5, 12, rows) + 13 * late).round(2),
            "income": random.uniform(1000, 9000, rows).round(2),
            "environment": np.resize(SITES, rows),
            "label": np.where(late, "late", "paid"),
        }
    )


def stripes(labels, seed=0):
    """Noisy pictures in which a bright stripe shows the label, from 0 to 3."""
    pixels = np.random.default_rng(seed).integers(60, size=(len(labels), 8, 8, 3))
    return pixels + 180 * (np.arange(8) // 2 == np.asarray(labels)[:, None])[:, :, None, None]


def visits(patients=150, each=8):
    """The label is random for each patient, whose visits are alike. Nothing can be learned about a new patient."""
    random = np.random.default_rng(0)
    person = random.permutation(np.repeat(np.arange(patients), each))
    tests = random.normal(size=(patients, 8))[person] + random.normal(0, 0.05, (len(person), 8))
    frame = pd.DataFrame(tests.round(3), columns=[f"test{number}" for number in range(8)])
    labels = random.choice(["back", "home"], patients)[person]
    return frame.assign(environment=np.array(SITES)[person % 3], label=labels), person
