"""CLIP against open_clip itself: zero-shot, as a start for training, and among some classes only."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import log_softmax, softmax
from support import jobs_of, plan, train
from tiny_models import CLIP_SWEEP, clip_study

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.trainables import load_model
from shiftsweep.trainables.metrics.calibrators import CALIBRATORS
from shiftsweep.trainables.models.clip import Resize
from shiftsweep.trainables.models.partial import as_plain_layers

ZERO_SHOT = CLIP_SWEEP + "  Zero-shot: {use: ERM, max_steps: 0}\n"


def with_model(options, text=ZERO_SHOT):
    return text.replace("./clip.pt", f"./clip.pt, {options}")


def saved(results, record, name="logits"):
    return results.predictions(record["key"])[f"ood_test/c/{name}"]


@torch.no_grad()
def logits_by_open_clip(model, files, names, templates=("a photo of a {}.",)):
    import open_clip

    head = open_clip.build_zero_shot_classifier(model, open_clip.get_tokenizer("Tiny"), names, templates)
    preprocess = open_clip.image_transform(16, is_train=False)
    images = torch.stack([preprocess(Image.open(file)) for file in files])
    return model.logit_scale.exp() * model.encode_image(images, normalize=True) @ head


@pytest.mark.parametrize("frozen", ["true", "false"])
def test_zero_shot_logits_are_open_clip_s(tmp_path, frozen):
    reference, templates = clip_study(tmp_path), ["a sketch of a {}", "{}, a pet"]
    options = f"frozen: {frozen}, class_names: {{cat: kitten}}, templates: {templates}"
    results, [record] = train(tmp_path, with_model(options))
    files = [tmp_path / "pets" / name for name in saved(results, record, "ids")]
    expected = logits_by_open_clip(reference, files, ["kitten", "dog", "guinea pig"], templates)
    np.testing.assert_allclose(saved(results, record), expected, atol=1e-4)
    np.testing.assert_allclose(load_model(record["key"], results.root).logits(files), expected, atol=1e-4)
    assert record["step"] == 0


def test_small_images_are_enlarged_as_pillow_does_it():
    pixels = np.random.default_rng(0).integers(256, size=(28, 28), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(pixels).resize((224, 224), Image.Resampling.BICUBIC))
    difference = np.abs(255 * Resize(224)(torch.tensor(pixels)[None, None] / 255)[0, 0].numpy() - expected)
    assert difference.max() < 1.01 and difference.mean() < 0.01


@pytest.mark.parametrize("options", ["frozen: true", "frozen: false", "lora: 2", "trainable_blocks: 1"])
def test_interpolation_runs_from_zero_shot_to_the_trained_model(tmp_path, options):
    clip_study(tmp_path)
    blocks = "  ERM: {}\n" + "".join(f"  At {each}: {{use: ERM, interpolate: {each}}}\n" for each in (0, 0.5, 1))
    results, records = train(tmp_path, with_model(options, ZERO_SHOT + blocks))
    zero_shot, trained, start, middle, end = (saved(results, record) for record in records)
    assert np.abs(trained - zero_shot).max() > 0.01
    np.testing.assert_allclose(start, zero_shot, atol=1e-4)
    np.testing.assert_allclose(end, trained, atol=1e-4)
    if options == "frozen: true":
        np.testing.assert_allclose(middle, (zero_shot + trained) / 2, atol=1e-4)
    files = [tmp_path / "pets" / name for name in saved(results, records[3], "ids")]
    for record, expected in [(records[1], trained), (records[3], middle)]:
        model = load_model(record["key"], results.root)
        np.testing.assert_allclose(model.logits(files), expected, atol=1e-4)
        as_plain_layers(model.network)
        np.testing.assert_allclose(model.logits(files), expected, atol=1e-4)


def test_a_test_environment_can_be_scored_among_its_own_classes(tmp_path):
    reference = clip_study(tmp_path, absent=["dog"])
    results, [record] = train(tmp_path, ZERO_SHOT, "test_classes=present")
    files = [tmp_path / "pets" / name for name in saved(results, record, "ids")]
    expected = log_softmax(logits_by_open_clip(reference, files, ["cat", "guinea pig"]).numpy(), axis=1)
    labels, scores = saved(results, record, "labels") // 2, record["scores"]["ood_test"]["c"]
    assert scores["acc"] == pytest.approx(np.mean(expected.argmax(axis=1) == labels))
    assert scores["nll"] == pytest.approx(-expected[np.arange(len(labels)), labels].mean(), abs=1e-4)
    validation = [results.predictions(record["key"])[f"id_valid/a/{name}"] for name in ("logits", "labels")]
    assert validation[0].min() > -100
    for fit in CALIBRATORS.values():
        assert not softmax(fit([validation])(saved(results, record)), axis=1)[:, 1].any()


def test_a_zero_shot_model_adapts_at_test_time_among_the_present_classes(tmp_path):
    clip_study(tmp_path, absent=["dog"])
    sweep = ZERO_SHOT + "  Tent: {use: ERM, max_steps: 0, adapt: {use: tent, lr: 0.01, batch_size: 4}}\n"
    results, [first, *_, last] = train(tmp_path, sweep, "test_classes=present")
    plain, adapted = (softmax(saved(results, record), axis=1) for record in (first, last))
    assert "adapt" in last["spec"]["settings"]
    assert np.abs(adapted - plain).max() > 1e-3 and not adapted[:, 1].any()


def test_one_class_alone_cannot_be_scored_among_its_own(tmp_path):
    clip_study(tmp_path, absent=["cat", "dog"])
    with pytest.raises(InputError, match="'c' has only one class"):
        jobs_of(tmp_path, ZERO_SHOT, "test_classes=present")


def test_the_key_has_the_prompts_but_nothing_that_only_a_step_would_read(tmp_path):
    clip_study(tmp_path)
    sweeps = [ZERO_SHOT, with_model("templates: 'a {}'"), with_model("class_names: {cat: kitten}")]
    assert len({plan(tmp_path, sweep)[0].key for sweep in sweeps}) == 3
    assert plan(tmp_path, ZERO_SHOT, "lr=0.5", "augment=true")[0].key == plan(tmp_path, ZERO_SHOT)[0].key


def test_openai_s_weights_get_the_activation_that_they_were_trained_with(tmp_path):
    clip_study(tmp_path)
    [run] = plan(tmp_path, ZERO_SHOT.replace("Tiny, weights: ./clip.pt", f"ViT-B/32, revision: {'a' * 40}"))
    assert (run.spec.model.name, run.spec.dataset.resize) == ("ViT-B-32-quickgelu", "crop")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("templates: [a photo]", "has no {} for the name"),
        ("class_names: {cow: calf}", "has 'cow', but the classes are"),
        ("class_names: {cat: dog}", "both called 'dog'"),
        ("frozen: true, head: mlp", "random head"),
    ],
)
def test_mistakes_are_named_before_anything_trains(tmp_path, options, message):
    clip_study(tmp_path)
    with pytest.raises(InputError, match=message):
        jobs_of(tmp_path, with_model(options))
