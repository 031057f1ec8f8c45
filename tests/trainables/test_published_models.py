"""Real weights from Hugging Face, about 900 MB. Like all tests on real data, these need SHIFTSWEEP_DATA."""

import shutil

import numpy as np
import torch
from PIL import Image
from support import jobs_of, train
from tiny_models import TEXT_SWEEP, text_study

ZERO_SHOT = """
name: clip
seeds: [0]
datasets:
  Few: {use: ImageFolder, root: images, test_envs: [sketch]}
algorithms:
  Zero-shot: {use: ERM, model: {use: clip, name: ViT-B-32-quickgelu, weights: openai}, max_steps: 0}
"""


def test_zero_shot_logits_are_open_clip_s(tmp_path, real_data):
    import open_clip

    names = ["dog", "guitar", "house"]
    for style, name in [(style, name) for style in ("photo", "sketch") for name in names]:
        (folder := tmp_path / "images" / style / name).mkdir(parents=True)
        for file in sorted(real_data("PACS-sample").glob(f"**/{style}/{name}/*"))[:2]:
            shutil.copy(file, folder)
    results, [record] = train(tmp_path, ZERO_SHOT)
    saved = results.predictions(record["key"])

    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    prompts = open_clip.get_tokenizer("ViT-B-32-quickgelu")([f"a photo of a {name}." for name in names])
    images = torch.stack([preprocess(Image.open(tmp_path / "images" / name)) for name in saved["ood_test/sketch/ids"]])
    with torch.no_grad():
        expected, _ = model.eval().get_logits(images, prompts)
    print(np.abs(saved["ood_test/sketch/logits"] - expected.numpy()).max())
    np.testing.assert_allclose(saved["ood_test/sketch/logits"], expected, atol=1e-4)


def test_distilbert_is_pinned_and_lora_starts_from_its_own_features(tmp_path, real_data):
    from transformers import AutoModel, AutoTokenizer

    real_data("PACS-sample")
    text_study(tmp_path)
    name = "distilbert/distilbert-base-uncased"
    _, [job] = jobs_of(tmp_path, TEXT_SWEEP.replace("./encoder", f"{name}, lora: 8"))
    assert len(job.spec.described["model"]["options"]["revision"]) == 40
    setup = job.set_up()
    assert sum(each.numel() for each in setup.network.body.state_dict().values()) == 6 * 2 * 2 * 768 * 8

    tested = setup.splits["ood_test"]["c"].take(slice(4))
    texts = setup.data.environments["c"].all_inputs[tested.rows][:, 0].tolist()
    tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    expected = AutoModel.from_pretrained(name)(**tokens).last_hidden_state[:, 0]
    features = setup.network.eval()(torch.from_numpy(tested.inputs).long())[1]
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=0)
