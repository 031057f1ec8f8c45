"""Pretrained models small enough for quick tests. Their weights are random, and lie in files as a user's would."""

import csv

import numpy as np
import torch
from PIL import Image

GOOD, BAD, NEUTRAL = ["good", "great", "fine"], ["bad", "awful", "poor"], ["the", "a", "film", "pan", "was", "very"]
TEXT_SWEEP = """
name: text
seeds: [0]
defaults: {max_steps: 6, eval_every: 3, batch_size: 4, eval_sample: 8, lr: 1e-2}
datasets:
  Reviews:
    use: Text
    path: reviews.csv
    test_envs: [c]
    model: {use: huggingface, name: ./encoder}
algorithms:
  ERM: {}
"""
CLIP_SWEEP = """
name: clip
seeds: [0]
defaults: {max_steps: 4, eval_every: 2, batch_size: 4, eval_sample: 4, lr: 1e-2, augment: false}
datasets:
  Pets:
    use: ImageFolder
    root: pets
    test_envs: [c]
    model: {use: clip, name: Tiny, weights: ./clip.pt}
algorithms:
"""
PETS = ["cat", "dog", "guinea_pig"]


def save_encoder(folder, seed=0):
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *NEUTRAL]
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(seed)
    config = BertConfig(vocab_size=len(words), max_position_embeddings=24, initializer_range=0.3, **sizes)
    BertModel(config).save_pretrained(folder)
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)


def reviews(count=120):
    """Distinct texts of 6 to 15 words, of which one gives the label."""
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        label = ("no", "yes")[random.integers(2)]
        words = [random.choice(GOOD if label == "yes" else BAD), *random.choice(NEUTRAL, random.integers(5, 15))]
        rows.append({"text": " ".join(words), "label": label, "environment": "abc"[number % 3]})
    return rows


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def text_study(folder, rows=None):
    """The files that TEXT_SWEEP names."""
    save_encoder(folder / "encoder")
    write_rows(folder / "reviews.csv", rows or reviews())


def clip_study(folder, absent=()):
    """The files that CLIP_SWEEP names, without the `absent` classes in `c`. Returns open_clip's own model."""
    import json

    import open_clip

    tower = {"layers": 2, "width": 16}
    config = {
        "embed_dim": 8,
        "vision_cfg": tower | {"image_size": 16, "patch_size": 8, "head_width": 8},
        "text_cfg": tower | {"context_length": 77, "vocab_size": 49408, "heads": 2},
    }
    (folder / "Tiny.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / "Tiny.json")
    torch.manual_seed(0)
    model = open_clip.create_model("Tiny").eval()
    torch.save(model.state_dict(), folder / "clip.pt")
    random = np.random.default_rng(0)
    for environment in "abc":
        for name in PETS if environment != "c" else [each for each in PETS if each not in absent]:
            (place := folder / "pets" / environment / name).mkdir(parents=True)
            for number in range(5):
                pixels = random.integers(256, size=(*random.integers(10, 40, 2), 3), dtype=np.uint8)
                Image.fromarray(pixels).save(place / f"{number}.png")
    return model
