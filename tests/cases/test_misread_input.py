"""Ordinary files are read as they are meant, and a quantity is never taken for classes."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from own_study import SITES, Study, arrays_study, loans, manifest_study, stripes, table_study

CODES = {"250": "a", "250.0": "b", "250.00": "c", "345.1": "a", "345.10": "b", "V45": "c"}


@pytest.mark.parametrize("count", [3, 6])
def test_codes_that_differ_in_trailing_zeros_stay_apart(tmp_path, count):
    codes, study = np.random.default_rng(0).choice(list(CODES)[:count], 300), table_study(tmp_path)
    study.write(loans().assign(code=codes, label=[CODES[code] for code in codes]))
    assert study.run(categories=["code"]).accuracy() == 100
    assert study.model().preprocessing["categories"] == {"code": list(CODES)[:count]}
    assert study.predict(study.write("code,rate,income\n250.00,9,5000\n", "new.csv")) == ["c"]


def test_such_codes_as_labels_are_never_merged(tmp_path):
    codes, study = np.random.default_rng(0).choice(list(CODES), 300), table_study(tmp_path)
    study.write(loans().assign(label=codes))
    assert "spelled '250' and '250.0' and '250.00'" in study.refusal()
    assert study.run(categories=["label"]).model().classes == list(CODES)


def test_a_code_is_one_where_only_one_file_writes_its_numbers_with_a_point(tmp_path):
    frame, study = loans().assign(grade=np.random.default_rng(0).integers(3, size=300)), table_study(tmp_path)
    for site, rows in frame.groupby("environment"):
        study.write(rows.astype({"grade": float if site == "north" else int}), f"{site}.csv")
    assert study.run(path="*.csv", categories=["grade"]).model().preprocessing["categories"] == {"grade": [*"012"]}


def lists_beside_folders(study, list_name):
    """Each folder numbers its pictures from 0."""
    for seed, (split, count) in enumerate([("train", 120), ("test", 40)]):
        labels = np.random.default_rng(seed).integers(4, size=count)
        study.pictures([f"shapes_{split}/{row}.png" for row in range(count)], stripes(labels, seed))
        study.write("".join(f"{row}.png {label}\n" for row, label in enumerate(labels)), list_name.format(split))


@pytest.mark.parametrize(
    ("list_name", "options"),
    [
        ("shapes_{}_labels.txt", {"path": "*_labels.txt"}),
        ("shapes_{}.txt", {"path": "shapes_*.txt"}),
        ("shapes_{}/labels.txt", {"path": "*/labels.txt"}),
        ("lists/shapes_{}.txt", {"path": "lists/*.txt", "root": "."}),
    ],
)
def test_each_list_may_have_a_folder_of_its_own(tmp_path, list_name, options):
    lists_beside_folders(study := manifest_study(tmp_path, test_envs=None), list_name)
    assert study.run(**options).accuracy() == 100
    assert set(study.examples().query("split == 'ood_test'").id) == {f"shapes_test/{row}.png" for row in range(40)}


def test_one_file_under_two_labels_is_refused(tmp_path):
    lists_beside_folders(study := manifest_study(tmp_path, test_envs=None), "shapes_{}_labels.txt")
    assert "these files have two labels" in study.refusal(path="*_labels.txt", root="shapes_train")


def test_images_may_be_listed_without_their_suffix(tmp_path):
    study, labels = manifest_study(tmp_path, root="images", columns={"path": "image_id"}), np.arange(60) % 4
    names = [f"IMG_1.{row}" for row in range(60)]
    study.pictures([f"images/{name}.{'png' if row % 2 else 'JPG'}" for row, name in enumerate(names)], stripes(labels))
    study.write(pd.DataFrame({"image_id": names, "label": labels, "environment": np.resize(SITES, 60)}))
    assert (study.run().accuracy(), study.sizes()) == (100, (40, 20))


TARGETS = """
import numpy as np
from shiftsweep.datasets.base import Data, Dataset, Examples

class Own(Dataset):
    def environments(self): return ["a", "b"]
    def identity(self, folders): return "generated"
    def write(self, folders, entry): pass

    def load(self, entry, seed):
        inputs = np.float32(np.random.default_rng(0).random((200, 2)))
        parts = [Examples(inputs, {targets}, rows) for rows in np.split(np.arange(200), 2)]
        return Data(["low", "high"], dict(zip("ab", parts)))
"""


@pytest.mark.parametrize(
    ("targets", "expected"),
    [("inputs[:, 0] * 1.02", "regression"), ("np.round(inputs[:, 0] * 90)", "a position in `classes`")],
)
def test_a_dataset_s_targets_are_not_cut_down_to_classes(tmp_path, targets, expected):
    study = Study(tmp_path, use="own.py:Own", test_envs=["b"])
    study.write(TARGETS.format(targets=targets), "own.py")
    assert expected in study.refusal()
    study.write(TARGETS.format(targets="np.round(inputs[:, 0])"), "own.py")
    assert study.run().accuracy() > 90


def run_with_labels(folder, use, labels):
    frame = loans(len(labels)).assign(label=labels)
    (study := (table_study if use == "Table" else arrays_study)(folder, max_steps=1)).write(frame)
    np.savez(folder / "data.npz", inputs=frame[["rate"]], labels=labels, environments=frame.environment.to_numpy(str))
    return study


@pytest.mark.parametrize("use", ["Table", "Arrays"])
@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.integers(60, 180, 3000),
        lambda random: random.normal(130, 20, 3000).round(),
        lambda random: random.negative_binomial(2, 0.2, 3000),
        lambda random: random.integers(10**4, 10**6, 3000),
        lambda random: random.random(3000),
    ],
    ids=["even heart rate", "heart rate", "days in hospital", "price", "fraction"],
)
def test_a_label_that_is_a_quantity_is_refused(tmp_path, use, draw):
    assert "regression" in run_with_labels(tmp_path, use, draw(np.random.default_rng(0))).refusal()


@pytest.mark.parametrize("use", ["Table", "Arrays"])
@pytest.mark.parametrize(
    "labels",
    [
        np.random.default_rng(0).integers(100, size=3000),
        np.random.default_rng(0).integers(1, 27, size=3000),
        np.repeat(np.arange(50), np.geomspace(300, 3, 50).astype(int)),
        np.random.default_rng(0).integers(3, 10, size=300),
    ],
    ids=["from 0", "from 1", "long tail", "grades"],
)
def test_numbered_classes_are_no_quantity(tmp_path, use, labels):
    assert run_with_labels(tmp_path, use, labels).run().model().classes == list(map(str, np.unique(labels)))


def test_a_manifest_s_measurements_are_refused(tmp_path):
    (study := manifest_study(tmp_path)).write(loans().assign(path="a.png", label=lambda frame: frame.rate))
    assert "regression" in study.refusal()


def as_r_writes(frame, separator, quoting=csv.QUOTE_NONNUMERIC):
    """`write.table` gives the row names no cell in the header."""
    frame = frame.set_axis([str(row + 1) for row in range(len(frame))])
    return frame.to_csv(sep=separator, index_label=False, quoting=quoting)


@pytest.mark.parametrize(("separator", "quoting"), [(",", csv.QUOTE_NONNUMERIC), ("\t", csv.QUOTE_NONE)])
def test_r_s_row_names_are_dropped(tmp_path, separator, quoting):
    (study := table_study(tmp_path)).write(as_r_writes(loans(), separator, quoting))
    assert (study.run().features(), study.accuracy()) == (["income", "rate"], 100)


def test_r_s_row_names_are_dropped_from_predictions(tmp_path):
    roles = {"dataset": "Mine", "algorithm": "glm", "seed": 0, "split": "test", "environment": "west"}
    frame = pd.DataFrame(roles | {"label": ["late", "paid", "paid", "paid"] * 10, "p:late": 0.3, "p:paid": 0.7})
    study = Study(tmp_path)
    study.command("import", "predictions", study.write(as_r_writes(frame, "\t"), "glm.tsv"), "--name", "r")
    assert study.accuracy() == 75


def test_a_decimal_comma_without_quotes_is_not_taken_for_row_names(tmp_path):
    frame = loans()[["income", "environment", "label"]]
    (study := table_study(tmp_path)).write(frame.to_csv(index=False).replace(".", ","))
    assert "more cells than the header" in study.refusal()


@pytest.mark.parametrize("path", ["data.csv", "dat*.csv"])
def test_a_column_that_a_join_has_repeated(tmp_path, path):
    frame, study = loans(), table_study(tmp_path, path=path)
    study.write(pd.concat([frame, frame.income], axis=1))
    assert study.run().features() == ["income", "rate"]
    assert study.run(drop=["income"]).features() == ["rate"]
    study.write(pd.concat([frame, frame.income + 1], axis=1))
    assert "Rename or remove one" in study.refusal()
    assert study.run(drop=["income"]).features() == ["rate"]


def test_uci_s_pair_of_files(tmp_path):
    frame, study = loans(400).drop(columns="environment"), table_study(tmp_path, path="survey.*", test_envs=None)
    data, test = (rows.to_csv(header=False, index=False).replace(",", ", ") for rows in (frame[:300], frame[300:]))
    study.write(data + "\n", "survey.data")
    study.write("|held-out part\n" + test.replace("\n", ".\n") + "\n", "survey.test")
    study.run(header=list(frame))
    assert (study.sizes(), study.model().classes, study.accuracy()) == ((300, 100), ["late", "paid"], 100)
    assert set(study.examples().environment) == {"all"}


@pytest.mark.parametrize("header_too", [False, True])
def test_rows_that_a_spreadsheet_has_wrapped_in_quotes(tmp_path, header_too):
    header, *rows = loans().to_csv(index=False, sep=";", quoting=csv.QUOTE_NONNUMERIC).splitlines()
    wrapped = ['"' + line.replace('"', '""') + '"' for line in (header, *rows)]
    (study := table_study(tmp_path)).write("\n".join(wrapped if header_too else [header, *wrapped[1:]]))
    assert (study.run().sizes(), study.accuracy()) == ((200, 100), 100)


def people(rows, decimals, seed):
    random = np.random.default_rng(seed)
    weight = random.uniform(40, 120, rows).round(decimals)
    label = (weight + random.normal(0, 30, rows) > 80).astype(int)
    sex = random.choice(["F", "M"], rows)
    return pd.DataFrame({"weight": weight, "sex": sex, "environment": np.resize(SITES, rows), "label": label})


@pytest.mark.parametrize(("rows", "decimals"), [(900, 2), (900, 0), (9000, 4)])
@pytest.mark.parametrize("drop", [[], ["sex"]])
@pytest.mark.parametrize("seed", range(2))
def test_rows_that_are_equal_by_chance_are_no_copies(tmp_path, rows, decimals, drop, seed):
    (study := table_study(tmp_path)).write(people(rows, decimals, seed))
    assert study.run(drop=drop, max_steps=1).sizes() == (2 * rows // 3, rows // 3)
    assert "duplicate" not in study.command("table", "--notes")


def test_true_copies_are_found_beside_many_rows_that_are_equal_by_chance(tmp_path):
    random, study = np.random.default_rng(0), table_study(tmp_path)
    counts = random.poisson(1, (3000, 3))
    counts[:40] = np.tile(random.integers(100, 999, (20, 3)), (2, 1))
    frame = pd.DataFrame(counts, columns=[*"abc"]).assign(label=counts[:, 0] % 2, environment=np.resize(SITES, 3000))
    study.write(frame)
    assert study.run(max_steps=1).divided_units(np.where(frame.index < 40, frame.index % 20, frame.index)) == []


def test_true_copies_among_such_rows_are_still_kept_together(tmp_path):
    frame, study = people(900, 2, seed=0), table_study(tmp_path)
    frame = pd.concat([frame, frame.query("environment == 'north'")], ignore_index=True)
    study.write(frame)
    divided = study.run(find_copies=True, max_steps=1).divided_units(frame.weight.astype(str) + frame.sex)
    # What is left are the rows whose weight others have too, which chance does explain.
    assert len(divided) < 20


@pytest.mark.parametrize("mark", ["", "NA", "-9"])
def test_rows_without_a_label_can_be_left_out(tmp_path, mark):
    frame, study = loans(), table_study(tmp_path, missing={"label": -9})
    study.write(frame.assign(label=frame.label.mask(frame.index % 10 == 0, mark)))
    assert "`skip_unlabelled: true`" in study.refusal()
    examples = study.run(skip_unlabelled=True).examples()
    assert sorted(examples.id) == [row for row in range(300) if row % 10]
    assert (list(examples.label), study.accuracy()) == (list(frame.label[examples.id]), 100)


def test_a_parquet_file_s_numbers_do_not_take_the_decimal_comma_of_its_text(tmp_path):
    frame = loans().assign(rate=lambda frame: frame.rate.round() + 0.125)
    frame.assign(income=frame.income.astype(str).str.replace(".", ",")).to_parquet(tmp_path / "data.parquet")
    fitted = table_study(tmp_path, path="data.parquet").run().model().preprocessing
    assert 5 < fitted["numbers"]["rate"]["mean"] < 25, json.dumps(fitted)
