"""Heads on a frozen backbone's cached features, against the same backbone on pixels."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from annotated import annotated_sweep
from PIL import Image
from safetensors.torch import load_file, save_file
from shared_steps import assert_as_alone, reused_steps, train_sharing
from support import TINY, StopsAfter, bits, jobs_of, own_algorithm, plan, sweep_plan_of, train, weights
from table_support import table
from torch import nn

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.core.streams import stream_seed
from shiftsweep.datasets.inputs import Images
from shiftsweep.datasets.loading.batches import scoring_batch
from shiftsweep.datasets.loading.features import open_features
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.sweeps.planning.disk_estimate import estimate_disk
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.backend import devices, extraction
from shiftsweep.trainables.backend.engine import Engine
from shiftsweep.trainables.models.backbones import Timm
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.trial.attempt import attempt
from shiftsweep.trainables.trial.driver_service import DriverService
from shiftsweep.trainables.tune_trainable import _local_copy

NAME, WIDTH = "test_resnet.r160_in1k", 96
FROZEN = f"model={{use: timm, name: {NAME}, frozen: true}}"
HIDDEN = "model.head={use: mlp, depth: 1, width: 8}"
PHOTOS = TINY.replace("RotatedDigits: {}", "Mine: {use: ImageFolder, root: photos, image_size: 16, test_envs: [C]}")

# Written with timm and torch alone. It makes its trained layers first, so they draw the numbers that a head does.
ON_PIXELS = """
import timm, torch
from safetensors.torch import load_file
from torch import nn
from shiftsweep.trainables.models import Model, Network

class Fixed(nn.Module):
    def __init__(self, path):
        super().__init__()
        self.net = timm.create_model("test_resnet.r160_in1k", num_classes=0).requires_grad_(False)
        self.net.load_state_dict(load_file(path))

    def forward(self, images):
        mean, std = (torch.tensor(self.net.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
        return self.net.eval()((images - mean) / std)

class OnPixels(Model):
    weights: str

    def build(self, shape, classes):
        hidden, last = nn.Linear(96, 8), nn.Linear(8, classes)
        return Network(nn.Sequential(Fixed(self.weights), hidden, nn.ReLU()), last, feature_dropout=0.1)
"""


@pytest.fixture(autouse=True)
def pretrained(tmp_path, monkeypatch):
    """A cache with stand-ins for the weights. Batch norm has statistics that no batch would give."""
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(1)
    network = timm.create_model(NAME, num_classes=0, zero_init_last=False)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(std=0.1)
            layer.running_var.uniform_(0.6, 0.8)
    entry = Folders.choose().entry(
        f"weights-{NAME}", lambda e: save_file(network.state_dict(), e / "weights.safetensors")
    )
    return entry / "weights.safetensors"


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for folder in (tmp_path / "photos" / environment / label for environment in "ABC" for label in ("cat", "dog")):
        folder.mkdir(parents=True)
        for number in range(10):
            Image.fromarray(random.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(folder / f"{number}.png")
    return tmp_path / "photos"


def cached(folder):
    return {path.parent.name: path.read_bytes() for path in folder.glob("cache/decoded/features-*/features.npy")}


def through_timm(path, images):
    """One image at a time."""
    network = timm.create_model(NAME, num_classes=0).eval()
    network.load_state_dict(load_file(path))
    mean, std = (torch.tensor(network.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    with torch.no_grad():
        return torch.cat([network((image[None] - mean) / std) for image in images])


@pytest.mark.parametrize(
    ("sweep", "algorithm"), [(PHOTOS, "CORAL"), (TINY.replace("{}", "{angles: [0, 30, 60]}", 1), "IRMv1")]
)
def test_a_head_learns_what_it_would_through_the_backbone_on_pixels(tmp_path, photos, pretrained, sweep, algorithm):
    """The digits are dealt by the seed, from an array for each angle."""
    (tmp_path / "pixels.py").write_text(ON_PIXELS)
    shared = (f"algorithms={{{algorithm}: {{}}}}", "seeds=[3]", "lr=1e-3", "max_steps=10", "eval_every=10")
    results, [head] = train(tmp_path, sweep, *shared, FROZEN, HIDDEN, "model.dropout=0.1")
    _, [whole] = train(tmp_path, sweep, *shared, f"model={{use: pixels.py:OnPixels, weights: '{pretrained}'}}")
    ours, theirs = results.predictions(head["key"]), results.predictions(whole["key"])
    assert list(ours) == list(theirs)
    for name in ours:
        if name.endswith("logits"):
            np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4)
            assert ours[name].std(axis=0).mean() > 1e-2
        else:
            np.testing.assert_array_equal(ours[name], theirs[name])


def test_auto_extracts_in_16_bits_and_float32_never_reads_those_features(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(devices, "processor_has_bfloat16", lambda: True)
    train(tmp_path, PHOTOS, FROZEN, "precision=auto")
    [mixed] = tmp_path.glob("cache/decoded/features-*/features.npy")
    train(tmp_path, PHOTOS, FROZEN, "precision=float32")
    [plain] = set(tmp_path.glob("cache/decoded/features-*/features.npy")) - {mixed}
    assert 1e-4 < np.linalg.norm(np.load(mixed) - np.load(plain)) / np.linalg.norm(np.load(plain)) < 0.03


def test_all_heads_share_the_features_and_no_trial_builds_the_backbone(tmp_path, photos, monkeypatch):
    train(tmp_path, PHOTOS, FROZEN)
    before = cached(tmp_path)
    monkeypatch.setattr("shiftsweep.sweeps.planning.features.extract", None)
    other = (HIDDEN, "model.dropout=0.5", "model.freeze_bn=false", "seeds=[1, 2]", "datasets.Mine.test_envs=each")
    sweep_plan, jobs = jobs_of(tmp_path, PHOTOS, FROZEN, *other)
    monkeypatch.setattr(timm, "create_model", None)
    assert [attempt(job, Writer(sweep_plan.results.root)) for job in jobs] == [None] * 6
    assert len(before) == 1
    assert cached(tmp_path) == before


def test_other_pixels_weights_or_augmentations_get_other_features(tmp_path, photos):
    changes = ["seeds=[0]", "datasets.Mine.image_size=20", "model.pretrained=false", "model.global_pool=catavgmax"]
    shutil.copytree(
        *(
            Folders.choose().entry_path(each.weights_name())
            for each in (Timm(name=NAME), Timm(name=NAME, global_pool="catavgmax"))
        )
    )
    for change in changes:
        jobs_of(tmp_path, PHOTOS, FROZEN, change)
    for augment in ("true", "{flip: false}"):
        jobs_of(tmp_path, PHOTOS, FROZEN, f"augment={augment}", "model.views=2")
    Image.new("RGB", (16, 16)).save(photos / "A/cat/0.png")
    jobs_of(tmp_path, PHOTOS, FROZEN)
    assert len(set(cached(tmp_path).values())) == len(changes) + 4 + 1


def test_inputs_that_a_seed_computes_get_features_of_their_own(tmp_path, pretrained):
    (tmp_path / "noisy.py").write_text(
        """
import numpy as np
from shiftsweep.datasets.base import Data, Dataset, Examples

class Noisy(Dataset):
    def environments(self): return ["a", "b"]
    def identity(self, folders): return "noise"
    def write(self, folders, entry): pass
    def load(self, entry, seed):
        inputs = np.random.default_rng(seed).integers(256, size=(20, 16, 16, 2), dtype=np.uint8)
        a, b = (Examples(inputs, np.arange(20) % 2, rows) for rows in np.split(np.arange(20), 2))
        return Data(["x", "y"], {"a": a, "b": b})
"""
    )
    sweep = TINY.replace("RotatedDigits: {}", "Mine: {use: noisy.py:Noisy, test_envs: [b]}")
    for job in jobs_of(tmp_path, sweep, FROZEN, "seeds=[0, 1]")[1]:
        setup = job.set_up()
        red_and_green = Feed()(setup.data.environments["b"])
        expected = through_timm(pretrained, torch.cat([red_and_green, torch.zeros(10, 1, 16, 16)], dim=1))
        np.testing.assert_allclose(setup.splits["ood_test"]["b"].inputs, expected, atol=1e-4)


def test_an_interrupted_extraction_continues_to_the_same_bits_on_any_cores(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(extraction, "BLOCK_ROWS", 16)
    monkeypatch.setattr(extraction, "MAX_CHUNK", 5)
    settings, passed, score = (FROZEN, "augment=true", "model.views=1"), [], Engine.logit_batches
    jobs_of(tmp_path, PHOTOS, *settings)
    expected = cached(tmp_path)
    for name in expected:
        shutil.rmtree(tmp_path / "cache/decoded" / name)

    def interrupted_twice(engine, examples):
        for features in score(engine, examples):
            yield features
            passed.append(len(features))
            if len(passed) in (6, 24):
                raise KeyboardInterrupt

    monkeypatch.setattr(Engine, "logit_batches", interrupted_twice)
    monkeypatch.setattr(extraction, "usable_cores", lambda: 1)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            jobs_of(tmp_path, PHOTOS, *settings)
    jobs_of(tmp_path, PHOTOS, *settings)
    assert cached(tmp_path) == expected
    # Each interruption loses only its own block.
    assert 2 * 60 < sum(passed) <= 2 * (60 + 16)


def test_streamed_images_and_a_resumed_run_give_the_same_bits(tmp_path, photos):
    settings = (FROZEN, HIDDEN, "augment=true", "eval_augment=true", "sampler=pooled", "checkpoint_seconds=0")
    results, [record] = train(tmp_path, PHOTOS, *settings)
    expected = bits(results, record["key"])
    shutil.rmtree(results.root)
    [job] = jobs_of(tmp_path, PHOTOS, *settings, "datasets.Mine.keep_decoded=false")[1]
    attempt(job, StopsAfter(results.root, 7))
    # A node without the images or the launching machine's cache.
    shutil.rmtree(photos)
    (tmp_path / "cache").rename(tmp_path / "driver")
    service = DriverService(results.root, tmp_path / "driver")
    assert attempt(job, Writer(results.root), lambda entry: _local_copy(entry, service, reads_images=False)) is None
    assert results.record(record["key"]).resumed_from > 0
    assert bits(results, record["key"]) == expected


def test_training_draws_each_view_alike_and_scoring_uses_the_clean_one(tmp_path, photos, pretrained):
    mirror = "augment={crop: 1, jitter: 0, hue: 0, grey: 0}"
    [job] = jobs_of(tmp_path, PHOTOS, FROZEN, mirror, "model.views=3")[1]
    setup, (clean, *views) = job.set_up(), open_features(job.feature_entries)[0]
    pixels = Feed()(replace(setup.data.environments["A"], rows=np.arange(60)))
    np.testing.assert_allclose(clean, through_timm(pretrained, pixels), atol=1e-4)
    is_flipped = np.isclose(views, through_timm(pretrained, pixels.flip(3)), atol=1e-3).all(axis=2)
    assert (is_flipped != np.isclose(views, clean, atol=1e-3).all(axis=2)).all()
    assert 0.35 < is_flipped.mean() < 0.65
    valid = setup.splits["id_valid"]["A"]
    np.testing.assert_array_equal(scoring_batch(valid, Feed()), clean[valid.rows])

    [job] = jobs_of(tmp_path, PHOTOS, FROZEN, "augment=true", "model.views=3", "eval_augment=true", "batch_size=300")[1]
    setup, every = job.set_up(), np.array(open_features(job.feature_entries)[0])

    def view_counts(features, rows):
        return (every[:, rows] == np.asarray(features)).all(axis=2).sum(axis=1).tolist()

    drawn = np.concatenate([part.pieces[0].rows for part in setup.sampler.draw(0, 1)])
    assert view_counts(setup.batch(0, 1, Feed()).inputs, drawn) == pytest.approx([0, 200, 200, 200], rel=0.2)
    trained, tested = setup.splits["id_train"]["A"], setup.splits["ood_test"]["C"]
    scored = view_counts(scoring_batch(trained, Feed()), trained.rows)
    assert (scored[0], sum(scored)) == (0, 16) and all(scored[1:])
    assert view_counts(scoring_batch(tested, Feed()), tested.rows) == [20, 0, 0, 0]


def test_the_key_and_the_caption_have_the_views_only_under_augment(tmp_path, photos):
    def options(*overrides):
        return plan(tmp_path, PHOTOS, *overrides)[0].spec.model.options()

    assert options("model={use: resnet18, frozen: false}") == {"pretrained": True, "freeze_bn": True}
    assert options(FROZEN, "model.views=9", "model.freeze_bn=false") == options(FROZEN)
    assert options(FROZEN, "augment=true") == options(FROZEN) | {"views": 4}
    assert options(FROZEN, "model.head=mlp") == options(FROZEN, "model.head={use: mlp, depth: 2}") != options(FROZEN)
    results, _ = train(tmp_path, PHOTOS, FROZEN, "augment=true", "model.views=2")
    sentence = "on a frozen backbone's features. Augmentation draws from 2 cached views of each image."
    assert sentence in " ".join(table(results, "tiny", "--notes").split())


def test_a_head_does_not_inherit_the_rate_for_fine_tuning(tmp_path):
    sweep = "datasets: {PACS: {model: {frozen: {grid_search: [false, true]}}}}\nalgorithms: {ERM: {}}\nseeds: [0]"
    sweep = sweep.replace("{frozen", "{use: resnet18, frozen")
    assert [run.spec.settings.lr for run in plan(tmp_path, sweep)] == [5e-5, 1e-3]
    assert [run.spec.settings.lr for run in plan(tmp_path, sweep, "defaults.lr=5e-5")] == [5e-5, 5e-5]


def test_a_target_that_trains_is_drawn_in_views_and_scored_clean(tmp_path):
    """Each angle is an array of its own. Otherwise a discriminator could tell the target by its clean images."""
    settings = (FROZEN, "datasets.RotatedDigits.angles=[0, 30]", "train_envs=[0]", "augment=true", "model.views=1")
    erm, mcc = jobs_of(tmp_path, TINY + "  MCC: {}\n", *settings)[1]
    assert [len(job.feature_entries[1]) for job in (erm, mcc)] == [1, 2]
    setup, (clean, view) = mcc.set_up(), open_features(mcc.feature_entries)[1]
    [[drawn]] = [part.pieces for part in setup.unlabelled_sampler.draw(stream_seed(0, "unlabelled"), 1)]
    np.testing.assert_array_equal(setup.batch(0, 1, Feed()).unlabelled.inputs, view[drawn.rows])
    tested = setup.splits["ood_test"]["30"]
    np.testing.assert_array_equal(scoring_batch(tested, Feed()), clean[tested.rows])


def test_every_algorithm_that_needs_no_pixels_trains_with_groups_units_and_official_splits(tmp_path):
    random, rows = np.random.default_rng(0), np.arange(120)
    columns = {"attributes": rows // 2 % 2, "units": rows // 4, "official": np.repeat(["train", "valid", "test"], 40)}
    sweep = annotated_sweep(tmp_path, random.random((120, 3, 8, 8)), rows % 2, rows // 4 % 2, **columns)
    names = [name for name in ALGORITHMS if name not in ("ARM", "MIRO", "FixMatch")]
    algorithms = "algorithms={" + ", ".join(f"{name}: {{}}" for name in names) + "}"
    _, records = train(tmp_path, sweep, FROZEN, HIDDEN, algorithms, "max_steps=4")
    assert [record["outcome"] for record in records] == ["step_limit"] * (len(names) + 1)
    assert all(record["attributes"] and record["official_splits"] for record in records)


def test_new_test_environments_rescore_and_the_record_rebuilds_the_whole_model(tmp_path):
    settings = (FROZEN, HIDDEN, "datasets.RotatedDigits.angles=[0, 30, 60]", "train_envs=[0]")
    _, [first] = train(tmp_path, TINY, *settings, "test_envs=[30]")
    assert len(cached(tmp_path)) == 2
    results, [record] = train(tmp_path, TINY, *settings, "test_envs=[60]")
    assert record["trained_as"] == first["key"]

    model = Timm(**record["spec"]["model"]["options"])
    backbone = model.extractor(Images((1, 16, 16)), model.prepare(Folders.choose()))
    head = model.build((WIDTH,), len(record["classes"])).eval()
    head.load_state_dict(weights(results, record["key"]))
    dataset = plan(tmp_path, TINY, *settings)[0].spec.dataset
    images = Feed()(dataset.load(dataset.prepare(Folders.choose(), [], []), 0).environments["60"])
    logits = head(backbone(images))[0].detach()
    np.testing.assert_allclose(logits, results.predictions(record["key"])["ood_test/60/logits"], atol=1e-4)


def test_the_protocol_draws_dropout_and_validates_on_cached_views(tmp_path, photos):
    sweep = "protocol: domainbed\nnum_samples: 2\n" + PHOTOS
    _, records = train(tmp_path, sweep, FROZEN, "model.views=1")
    assert len(records) >= 2 and all(record["spec"]["settings"]["eval_augment"] for record in records)
    assert len(cached(tmp_path)) == 2


def test_the_disk_estimate_counts_the_features_until_they_are_written(tmp_path, photos):
    def needs():
        estimate = estimate_disk(sweep_plan_of(tmp_path, PHOTOS, FROZEN, "augment=true", "seeds=[0, 1]"))
        return {need.purpose: need.size for each in estimate.file_systems for need in each.needs}

    before = needs()
    jobs_of(tmp_path, PHOTOS, FROZEN, "augment=true")
    assert 60 * 3 * WIDTH * 4 < before["cache"] <= sum(map(len, cached(tmp_path).values()))
    assert needs()["cache"] == 0
    assert before["results"] < 10_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("backbone_lr_factor=0.1", "never trains, so set `backbone_lr_factor: 1`"),
        ("head_only_steps=5", "never trains, so set `head_only_steps: 0`"),
        ("model.drop_path_rate=0.1", "`drop_path_rate` would do nothing"),
        ("model={use: resnet18, head: mlp}", "`head` needs `frozen: true`"),
        ("model={use: resnet18, views: 2}", "`views` needs `frozen: true`"),
        ("model.head={use: mlp, dropout: 0.1}", "beside `head`"),
        ("model.head={use: mlp, dept: 1}", "did you mean 'depth'"),
        ("model.head=lenet", "unknown value 'lenet'"),
        ("algorithms={ARM: {}}", "frozen backbone's features"),
        ("algorithms={CORAL: {}}", "with `head: {use: mlp, depth: 1}`"),
        ("algorithms={MIRO: {model: {use: resnet18, frozen: true, pretrained: false, head: mlp}}}", "the head starts"),
        ("algorithms={Own: {use: own.py:Own}}", "a batch holds the backbone's features"),
    ],
)
def test_what_cannot_work_is_refused_before_any_extraction(tmp_path, photos, change, message):
    own_algorithm(
        tmp_path, "def transform_batch(self, batch, random):\n    return batch.replace(views=[batch.new_view(random)])"
    )
    with pytest.raises(InputError, match=message):
        jobs_of(tmp_path, PHOTOS, *([] if "use: resnet18" in change else [FROZEN]), change)
    assert not cached(tmp_path)


def test_random_weights_are_frozen_only_if_the_file_says_so(tmp_path):
    sweep = "datasets: {Camelyon17: {model: {frozen: true}}}\nalgorithms: {ERM: {}}"
    with pytest.raises(InputError, match="random weights would be frozen"):
        plan(tmp_path, sweep)
    assert plan(tmp_path, sweep, "model.pretrained=false")[0].spec.model.frozen


def test_more_steps_continue_a_head_on_cached_views(tmp_path, photos):
    settings = (FROZEN, HIDDEN, "augment=true", "model.views=2", "eval_every=3")
    train_sharing(tmp_path, PHOTOS, *settings, "max_steps=4")
    longer = train_sharing(tmp_path, PHOTOS, *settings, "max_steps=9")
    assert reused_steps(longer) == [4]
    assert_as_alone(longer, PHOTOS, *settings, "max_steps=9")
