"""The Amazon reviews, which users unpack by hand."""

import numpy as np
import pytest

from shiftsweep.datasets.builtin.amazon import FOLDER, AmazonReviews
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.storage.folders import Folders


def test_the_real_reviews_have_their_published_counts_and_their_copies(tmp_path, real_data):
    dataset = AmazonReviews()
    data = dataset.load(dataset.prepare(Folders(real_data(FOLDER).parent, tmp_path), [], []), 0)
    for examples in data.environments.values():
        assert np.bincount(examples.labels).tolist() == [1000, 1000]
        plain = {" ".join(text.lower().split()) for [text] in examples.inputs}
        assert len(set(data.first_copy[examples.rows])) == len(plain) < 2000


def test_absent_or_other_reviews_are_refused(tmp_path):
    folders = Folders(tmp_path, tmp_path / "cache")
    with pytest.raises(InputError, match="unpack it into"):
        AmazonReviews().prepare(folders, [], [])
    for reviews in ("", "<review_text>Fine.</review_text>"):
        (tmp_path / FOLDER / "dvd").mkdir(parents=True, exist_ok=True)
        (tmp_path / FOLDER / "dvd" / "positive.review").write_text(reviews)
        with pytest.raises(InputError, match="does not hold the published"):
            AmazonReviews().prepare(folders, [], [])
