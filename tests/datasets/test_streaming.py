"""Images that are decoded on demand give what the decoded copy gives, bit for bit."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from support import TINY, bits, jobs_of, plan, train, train_one

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.images import dataset as image_dataset
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.datasets.storage import streaming
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.datasets.storage.streaming import JOINED_FILE, Originals, StreamedInputs, is_streamed, with_originals
from shiftsweep.trainables.backend.devices import GpuOptions
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.training.setup import set_up
from shiftsweep.trainables.trial.attempt import attempt
from shiftsweep.trainables.trial.driver_service import DriverService
from shiftsweep.trainables.tune_trainable import _local_copy

SWEEP = TINY.replace("RotatedDigits: {}", "Mine: {use: ImageFolder, root: photos, image_size: 12, test_envs: [C]}")
STREAMED = "datasets.Mine.keep_decoded=false"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Files of several formats and sizes. One is a copy, in another format, of a tested image."""
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    random, root = np.random.default_rng(0), tmp_path / "photos"
    for folder in (root / environment / label for environment in "ABC" for label in ("cat", "dög")):
        folder.mkdir(parents=True)
        for number in range(10):
            pixels = random.integers(256, size=(*random.integers(9, 30, size=2), 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{number}.{'jpg' if number % 2 else 'png'}")
    Image.open(root / "C/cat/0.png").save(root / "A/cat/copy.bmp")
    return root


def entry_of(folder, *overrides):
    return jobs_of(folder, SWEEP, *overrides)[1][0].data_entry


@pytest.mark.parametrize("setting", ["augment=true", "sampler=pooled", "batch_size=full", "resources.cpu=2"])
def test_streamed_runs_have_the_key_and_the_bits_of_decoded_ones(tmp_path, photos, setting):
    settings = (setting, "model={use: mnist_cnn, width: 8}", "max_steps=4", "eval_every=2")
    results, [record] = train(tmp_path, SWEEP, *settings)
    expected = bits(results, record["key"])
    shutil.rmtree(results.root)
    results, [again] = train(tmp_path, SWEEP, *settings, STREAMED)
    assert "copies" in record["spec"]
    assert (again["key"], again["training_key"]) == (record["key"], record["training_key"])
    assert bits(results, again["key"]) == expected
    assert len(list((tmp_path / "cache").rglob("originals.npy"))) == 2


def test_a_set_past_the_limit_or_half_the_free_space_is_streamed(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(image_dataset, "MAX_DECODED_BYTES", 61 * 12 * 12 * 3)
    assert not is_streamed(entry_of(tmp_path))
    assert is_streamed(entry_of(tmp_path, "datasets.Mine.image_size=13"))
    monkeypatch.setattr(image_dataset, "free_bytes", lambda path: 2 * 61 * 11 * 11 * 3 - 1)
    assert is_streamed(entry_of(tmp_path, "datasets.Mine.image_size=11"))
    # What is decoded already takes no more space.
    assert not is_streamed(entry_of(tmp_path))
    assert len({path.stat().st_ino for path in (tmp_path / "cache").rglob("inputs.npy")}) == 1


def test_resident_data_gives_the_same_bits_when_streamed(tmp_path, photos):
    def logits(overrides, options):
        [job] = jobs_of(tmp_path, SWEEP, *overrides)[1]
        run = train_one(set_up(job.spec, job.data_entry, None), torch.device("cpu"), gpu_options=options)
        return {name: np.asarray(array) for name, array in run.reported.predictions.items()}

    np.testing.assert_equal(logits([STREAMED], GpuOptions(resident_data=True)), logits([], GpuOptions()))


def test_an_unreadable_file_is_found_before_training(tmp_path, photos):
    (photos / "B/cat/1.jpg").write_bytes((photos / "B/cat/1.jpg").read_bytes()[:700])
    with pytest.raises(InputError, match=r"cannot be read.*\n.*B/cat/1\.jpg"):
        plan(tmp_path, SWEEP, STREAMED)


@pytest.mark.parametrize("cause", ["has changed", "can no longer be read"])
def test_a_file_that_changes_or_goes_fails_the_run_and_names_itself(tmp_path, photos, cause):
    sweep_plan, [job] = jobs_of(tmp_path, SWEEP, STREAMED)
    (photos / "C/dög/2.png").rename(tmp_path / "kept.png")
    if cause == "has changed":
        shutil.copy(photos / "C/dög/4.png", photos / "C/dög/2.png")
    assert f"{photos}/C/dög/2.png {cause}" in attempt(job, Writer(sweep_plan.results.root))
    assert sweep_plan.results.record(job.spec.key) is None
    (tmp_path / "kept.png").replace(photos / "C/dög/2.png")
    assert train(tmp_path, SWEEP, STREAMED)[1][0]["key"] == job.spec.key


def test_a_decoder_that_gives_other_pixels_is_refused(tmp_path, photos):
    [job] = jobs_of(tmp_path, SWEEP, STREAMED)[1]
    np.save(job.data_entry / "fingerprints.npy", np.load(job.data_entry / "fingerprints.npy")[::-1])
    with pytest.raises(InputError, match="decodes to other pixels"):
        set_up(job.spec, job.data_entry, None).batch(0, 1, Feed())


@pytest.mark.parametrize("overrides", [(), (STREAMED,)])
def test_ids_are_paths_and_follow_a_rename_that_keeps_the_key(tmp_path, photos, overrides):
    [before] = jobs_of(tmp_path, SWEEP, *overrides)[1]
    (photos / "B/cat/0.png").rename(photos / "B/cat/z z.png")
    photos = photos.rename(tmp_path / "moved")
    [job] = jobs_of(tmp_path, SWEEP, *overrides, "datasets.Mine.root=moved")[1]
    data = job.spec.dataset.load(job.data_entry, 0)
    ids = data.ids_of((examples := data.environments["B"]).rows).tolist()
    assert job.spec.key == before.spec.key
    assert sorted(ids) == sorted(str(path.relative_to(photos)) for path in photos.glob("B/*/*"))
    shown = [Image.open(photos / name).resize((12, 12), Image.Resampling.BILINEAR) for name in ids]
    np.testing.assert_array_equal(examples.inputs, np.array(shown))
    assert (job.data_entry / "labels.npy").samefile(before.data_entry / "labels.npy")


def test_a_node_without_the_files_copies_them_once_for_all_sizes(tmp_path, photos, monkeypatch):
    monkeypatch.setattr("shiftsweep.datasets.storage.streaming.MAX_FILES_AT_ONCE", 7)
    jobs = [jobs_of(tmp_path, SWEEP, STREAMED, f"datasets.Mine.image_size={size}")[1][0] for size in (9, 12)]
    node = replace(Folders.choose(), cache=tmp_path / "node")
    assert with_originals(jobs[0].data_entry, node, fetch=None) == jobs[0].data_entry
    expected = [job.spec.dataset.load(job.data_entry, 0).environments["C"].inputs for job in jobs]
    pieces = [Originals(jobs[0].data_entry).read_from(row, 10**6) for row in range(61)]
    shutil.rmtree(photos)
    for job, inputs in zip(jobs, expected, strict=True):
        entry = with_originals(job.data_entry, node, pieces.__getitem__)
        np.testing.assert_array_equal(job.spec.dataset.load(entry, 0).environments["C"].inputs, inputs)
    assert len({path.stat().st_ino for path in node.cache.rglob(JOINED_FILE)}) == 1


def test_a_trial_that_sees_neither_the_cache_nor_the_files_gets_both_from_the_service(tmp_path, photos, monkeypatch):
    results, [record] = train(tmp_path, SWEEP)
    expected = bits(results, record["key"])
    shutil.rmtree(results.root)
    [job] = jobs_of(tmp_path, SWEEP, STREAMED)[1]

    class Distant(DriverService):
        def entry_piece(self, entry, name, offset):
            # On the trial's machine, the root leads nowhere.
            return super().entry_piece(entry, name, offset).replace(b"/photos", b"/absent")

    service = Distant(results.root, tmp_path / "cache")
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "node"))
    job = replace(job, data_entry=tmp_path / "absent" / job.data_entry.name)
    assert attempt(job, service, lambda entry: _local_copy(entry, service)) is None
    assert bits(results, record["key"]) == expected
    assert len(list((tmp_path / "node").rglob(JOINED_FILE))) == 2


def test_the_next_batch_is_decoded_before_it_is_asked_for(tmp_path, photos):
    [job] = jobs_of(tmp_path, SWEEP, STREAMED, "batch_size=2")[1]
    setup = set_up(job.spec, job.data_entry, None)
    setup.batch(0, 1, Feed())
    announced = set(setup.data.environments["A"].all_inputs._ahead)
    assert announced == {row for part in setup.sampler.draw(0, 2) for row in part.pieces[0].rows.tolist()}


def test_announced_rows_are_read_once_and_bounded(monkeypatch):
    monkeypatch.setattr(streaming, "MAX_ROWS_AHEAD", 20)
    reads = []

    def read(row):
        reads.append(row)
        return np.uint8([row])

    inputs = StreamedInputs((200, 1), read)
    inputs.read_ahead(np.arange(10))
    inputs.read_ahead(np.arange(15))
    assert inputs[np.arange(16)[::-1]].ravel().tolist() == list(range(16))[::-1]
    assert sorted(reads) == list(range(16))
    for first in range(0, 200, 10):
        inputs.read_ahead(np.arange(first, first + 10))
    assert len(inputs._ahead) == 20
    assert inputs[np.arange(0)].shape == (0, 1)
