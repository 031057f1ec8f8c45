"""Stand-ins for your own pictures: scikit-learn's digits in three inks, as images/environment/class/."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

INKS = {"amber": (255, 190, 60), "lime": (170, 255, 90), "white": (255, 255, 255)}

digits = load_digits()
for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
    ink = list(INKS)[number % len(INKS)]
    path = Path(__file__).parent / "images" / ink / str(label) / f"{number}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels[..., None] / 16 * INKS[ink]).astype(np.uint8)).save(path)
