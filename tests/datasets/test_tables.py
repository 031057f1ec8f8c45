"""`use: Table`: reading it as it is saved, refusing what is unclear, and fitting on the training rows alone."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import TINY, StopsAfter, bits, jobs_of, plan, train

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.datasets.tables.files import read_file
from shiftsweep.datasets.tables.table import Table
from shiftsweep.trainables.training.setup import set_up
from shiftsweep.trainables.trial.attempt import attempt

SWEEP = TINY.replace(
    "RotatedDigits: {}", "Mine: {use: Table, path: t.csv, columns: {label: ill, environment: site}, test_envs: [c]}"
)
COLUMNS = {"label": "ill", "environment": "site"}
ROWS = 150


def patients():
    random = np.random.default_rng(0)
    ill, site = random.integers(2, size=ROWS), np.repeat(["a", "b", "c"], ROWS // 3)
    frame = pd.DataFrame(
        {
            "age": (random.normal(50, 9, ROWS) + 15 * ill + 30 * (site == "c")).round(2),
            "income": random.integers(500, 3_000_000, ROWS),
            "pain": random.choice(["none", "mild", "sharp, sudden"], ROWS),
            "smokes": random.random(ROWS) < 0.4,
            "ill": ill,
            "site": site,
        }
    )
    frame.loc[::7, "age"], frame.loc[::11, "pain"], frame.loc[ROWS - 3 :, "pain"] = np.nan, None, "only tested"
    return frame


def setup_of(folder, *overrides, text=SWEEP):
    [job] = jobs_of(folder, text, *overrides)[1]
    return set_up(job.spec, job.data_entry, None)


def read(folder, name="t.csv", **options):
    dataset = Table(path=folder / name, **{"columns": COLUMNS} | options)
    return dataset.prepare(Folders.choose(), [], [])


def identity(folder, name="t.csv", **options):
    return (read(folder, name, **options) / "identity.txt").read_text()


def values_of(folder, cells, separator=",", **options):
    """The kind and the values of a column `x` that repeats these cells."""
    patients()[["ill", "site"]].assign(x=np.resize(cells, ROWS)).to_csv(folder / "t.csv", index=False, sep=separator)
    entry = read(folder, **options)
    [(_, categories)] = json.loads((entry / "features.json").read_text())
    values = np.load(entry / "inputs.npy")[: len(cells), 0]
    return [categories[int(code)] for code in values] if categories else values.tolist()


def test_inputs_equal_scikit_learn_s_fitted_on_the_training_rows(tmp_path):
    (frame := patients()).to_csv(tmp_path / "t.csv", index=False)
    setup, frame = setup_of(tmp_path), frame.fillna({"pain": ""}).astype({"smokes": float})
    oracle = make_column_transformer(
        (make_pipeline(StandardScaler(), SimpleImputer(strategy="median")), ["age", "income", "smokes"]),
        (MissingIndicator(), ["age"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["pain"]),
    ).fit(frame.iloc[np.concatenate([each.rows for each in setup.splits["id_train"].values()])])
    for examples in (each for split in setup.splits.values() for each in split.values()):
        rows = frame.iloc[setup.data.ids_of(examples.rows)]
        np.testing.assert_allclose(examples.inputs, oracle.transform(rows), atol=1e-6)
        np.testing.assert_array_equal(examples.labels, rows.ill)
        assert torch.equal(Feed(resident_bytes=2**30)(examples), Feed()(examples))


def test_other_test_rows_change_no_weight_and_are_scored_with_the_stored_preprocessing(tmp_path, tmp_path_factory):
    (frame := patients()).to_csv(tmp_path / "t.csv", index=False)
    results, [first] = train(tmp_path, SWEEP)
    frame.loc[frame.site == "c", ["income", "pain"]] = 10**9, "a new first category"
    for folder in (tmp_path, fresh := tmp_path_factory.mktemp("fresh")):
        frame.to_csv(folder / "t.csv", index=False)
    (_, [rescored]), (fresh_results, [trained]) = train(tmp_path, SWEEP), train(fresh, SWEEP)
    assert rescored["trained_as"] == first["key"] != trained["key"]
    assert bits(fresh_results, trained["key"])["weights"] == bits(results, first["key"])["weights"]
    assert bits(fresh_results, trained["key"])["logits"] == bits(results, rescored["key"])["logits"]
    stored = [json.loads((results.run_folder(r["key"]) / "preprocessing.json").read_text()) for r in (first, rescored)]
    assert stored[0] == stored[1]
    assert stored[0]["categories"] == {"pain": ["", "mild", "none", "sharp, sudden"]}
    frame.loc[1, "age"] += 1
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert "trained_as" not in train(tmp_path, SWEEP)[1][0]


def test_a_resumed_run_has_the_bits_of_a_whole_one(tmp_path, tmp_path_factory):
    for folder in (tmp_path, whole := tmp_path_factory.mktemp("whole")):
        patients().to_csv(folder / "t.csv", index=False)
    sweep_plan, [job] = jobs_of(tmp_path, SWEEP, "checkpoint_seconds=0")
    attempt(job, StopsAfter(sweep_plan.results.root, 12))
    results, [record] = train(tmp_path, SWEEP)
    assert record["resumed_from"] > 0
    assert bits(results, record["key"]) == bits(train(whole, SWEEP)[0], record["key"])


def test_a_column_that_is_constant_or_empty_in_training_reaches_no_untrained_weight(tmp_path):
    frame = patients()[["income", "ill", "site"]]
    tested = frame.site == "c"
    frame.assign(year=np.where(tested, 2024, 2019), lab=np.where(tested, 1.5, np.nan)).to_csv(tmp_path / "t.csv")
    assert setup_of(tmp_path).splits["ood_test"]["c"].inputs.shape == (50, 1)


def german(frame):
    euros = frame.income.map(lambda value: f"{value:,} €".replace(",", "."))
    return frame.assign(income=euros, pain=frame.pain.fillna("")).to_csv(index=False, sep=";", decimal=",", na_rep="-")


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.to_csv(),
        lambda frame: frame.reset_index(names="Unnamed: 0").to_csv(na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
        lambda frame: "\ufeffPatients,,,\n\n" + frame.to_csv(index=False, na_rep="?", lineterminator=",\r\n") + ",,,\n",
        lambda frame: frame[:70].to_csv(index=False, sep="\t") + frame[70:].to_csv(index=False, sep="\t"),
        lambda frame: frame[frame.columns[::-1]].rename(columns=str.upper).to_csv(index=False),
        lambda frame: frame.assign(ill=frame.ill.astype(object).mask(frame.index < 9, frame.ill * 1.0)).to_csv(),
        lambda frame: frame.assign(smokes=frame.smokes.map({True: "Yes", False: "no"})).to_csv(),
        lambda frame: frame.assign(income=frame.income.map("${:,}".format)).to_csv(),
        lambda frame: frame.assign(ill=frame.ill.map("{:.18e}".format)).to_csv().replace(", sudden", ",\n sudden"),
        german,
    ],
)
def test_a_table_as_it_is_really_saved_equals_the_clean_one(tmp_path, write):
    patients().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "saved.csv").write_text(write(patients()), encoding="utf-8", newline="")
    assert identity(tmp_path, "saved.csv") == identity(tmp_path)


def test_parquet_json_lines_gzip_no_header_and_a_file_for_each_environment_equal_the_csv(tmp_path):
    (frame := patients()).to_csv(tmp_path / "t.csv", index=False)
    frame.set_axis(np.arange(ROWS) ** 2).astype({"ill": float, "pain": "category"}).to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl.gz", orient="records", lines=True)
    frame.to_csv(tmp_path / "t.data.gz", header=False, index=False)
    for site, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(tmp_path / f"site_{site}.csv")
    assert identity(tmp_path, "t.parquet") == identity(tmp_path)
    assert identity(tmp_path, "t.jsonl.gz") == identity(tmp_path)
    assert identity(tmp_path, "t.data.gz", header=list(frame)) == identity(tmp_path)
    assert identity(tmp_path, "site_*.csv", columns={"label": "ill"}) == identity(tmp_path)


def test_json_lines_keep_their_text_and_their_lines(tmp_path):
    lines = ['{"day": "2024-01-31", "x": 1, "tags": ["a"]}', "", r'{"x": "n.d.", "day": null, "text": "cut \ud83d"}']
    (path := tmp_path / "t.jsonl").write_text("\n".join(lines))
    sheet = read_file(path, {})
    cells = [sheet.coded(sheet.find(name)).cells() for name in ("day", "x", "text")]
    assert (cells, sheet.place(1)) == ([["2024-01-31", ""], ["1", "n.d."], ["", "cut ?"]], "line 3")
    with pytest.raises(InputError, match="'tags' holds list"):
        sheet.coded(sheet.find("tags"))
    for odd in ('{"x": 1', '[{"x": 1}]'):
        path.write_text("\n".join([*lines, odd]))
        with pytest.raises(InputError, match="line 4 is not one JSON object"):
            read_file(path, {})


def test_a_json_number_has_a_decimal_point_whatever_the_text_beside_it(tmp_path):
    frame = patients()[["ill", "site"]].assign(y=np.resize(["1,5", "2,5"], ROWS))

    def first_value(*cells):
        rows = frame.assign(x=np.resize(np.array(cells, object), ROWS))
        rows.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
        return np.load(read(tmp_path, "t.jsonl") / "inputs.npy")[0].tolist()

    assert first_value(6.125, "NA") == [6.125, 1.5]
    with pytest.raises(InputError, match=r"'1,5' on line 2, which is no number with the decimal mark '.'"):
        first_value(6.125, "1,5")


def test_a_column_with_lists_in_only_one_file_can_be_dropped(tmp_path):
    (frame := patients()).to_csv(tmp_path / "t.csv", index=False)
    for number, (site, rows) in enumerate(frame.groupby("site")):
        tagged = rows.assign(tags=[["new"] if number else None] * len(rows))
        tagged.to_json(tmp_path / f"{site}.jsonl", orient="records", lines=True)
    assert identity(tmp_path, "*.jsonl", drop="tags") == identity(tmp_path)
    with pytest.raises(InputError, match=r"'tags' holds list.*list it in `drop`"):
        read(tmp_path, "*.jsonl")


def test_a_cell_may_hold_a_document_whose_lines_look_like_rows(tmp_path):
    texts = [f'Number {n} is "good".\nReally, it is' for n in range(20)] + [
        "Faults:\n1, the lid",
        "word " * 40_000 + ".",
    ]
    pd.DataFrame({"label": np.arange(22) % 2, "text": texts}).to_csv(tmp_path / "t.csv", index=False)
    assert read_file(tmp_path / "t.csv", {"label": "label", "text": "text"}).columns[1].to_pylist() == texts


@pytest.mark.parametrize("text", ['text\n"Good\nBad\n', 'text,label\n"Good,1\nA 5" nail,0\nBad,0\n'])
def test_a_quote_that_does_not_close_with_its_cell_swallows_no_text(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match="line 2 opens a quote that runs to line 3"):
        read_file(tmp_path / "t.csv", {"text": "text"})


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,5", "1,234", "-2"], {}, [1.5, 1.234, -2]),
        (["1,234.5", "1,234", "12,34,567"], {}, [1234.5, 1234, 1234567]),
        (["1 234", "1'234", "−3", "+4", ".5", "1e3"], {}, [1234, 1234, -3, 4, 0.5, 1000]),
        (["1.234", "987"], {}, [1.234, 987]),
        (["1.234", "987"], {"separator": ";", "decimal": ","}, [1234, 987]),
        (["12%", "7.5 %"], {}, [12, 7.5]),
        (["3", "?", "", "#N/A", "None", "-999.0", "n.d."], {"missing": [-999, "n.d."]}, [3, *[np.nan] * 6]),
        (["3", "0"], {"missing": {"x": 0}}, [3, np.nan]),
        (["TRUE", "false", "NA"], {}, [1, 0, np.nan]),
        (["2", "2.0", "10", "3+", "?"], {"categories": "x"}, ["2", "2.0", "10", "3+", ""]),
        (["2.0", "10.0", "?"], {"categories": "x"}, ["2", "10", ""]),
        (["None", "brick", "NA"], {}, ["None", "brick", ""]),
        (["007", "12"], {"numbers": "x"}, [7, 12]),
    ],
)
def test_cells_are_read_as_they_are_meant(tmp_path, cells, options, expected):
    np.testing.assert_equal(values_of(tmp_path, cells, **options), expected)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "2", "3", "4o"], {}, "looks like numbers, but has '4o' on line 5.*`missing`.*`categories`"),
        (["70 kg", "82 kg"], {}, "looks like numbers, but has '70 kg' on line 2"),
        (["1.5", "inf"], {}, "has 'inf' on line 3"),
        (["1.5", "1e999"], {}, "'1e999' on line 3, which is too large"),
        (["a", "b"], {"numbers": "x"}, "has 'a' on line 2"),
        (["12", "1,234"], {}, "'1,234' on line 3, which can be read in two ways; set `decimal"),
        (["987", "1.234"], {"separator": ";"}, "'1.234' on line 3, which can be read in two ways"),
        (["1.5", "2,5"], {}, "'1.5' on line 2 but '2,5' on line 3"),
        (["1.5"], {"decimal": ","}, "no number with the decimal mark ','"),
        (["0.12", "12%"], {}, "use one unit"),
        (["02134", "94110"], {}, "'02134' on line 2, which looks like a code"),
        (np.arange(ROWS), {}, "numbers the rows"),
        (np.random.default_rng(0).permutation(ROWS) + 1000, {}, "numbers the rows"),
        (np.arange(50), {}, "numbers the rows"),
        ([f"patient-x{n}y{n}" for n in range(ROWS)], {}, "150 different values in 150 rows"),
        *(([date], {}, "holds dates") for date in ("2024-01-31", "31.01.24", "Jan 5, 2024", "5-Jan-24", "12:30")),
        (["male", "Male", "female"], {}, "spelled 'Male' and 'male'"),
        (["1"], {"drop": "xx"}, "no column 'xx' for `drop`"),
        (["1"], {"drop": "x"}, "no column is left"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unclear_column_is_refused_with_its_line_and_the_cure(tmp_path, cells, options, expected):
    with pytest.raises(InputError, match=expected):
        values_of(tmp_path, cells, **options)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda frame: frame.assign(ill=frame.income / 7).to_csv(), "do not look like classes"),
        (lambda frame: frame.assign(ill=frame.income % 40 * 100).to_csv(), "do not look like classes"),
        (lambda frame: frame.assign(ill=frame.ill.mask(frame.index == 3)).to_csv(), "line 5 has no label"),
        (
            lambda frame: frame.assign(ill=frame.ill.mask(frame.index == 3)).to_csv(na_rep="?"),
            r"line 5: the label '\?'",
        ),
        (lambda frame: frame.assign(ill=[*frame.ill[1:], "#REF!"]).to_csv(), "line 151: the label '#REF!' marks a"),
        (lambda frame: frame.assign(ill=[*frame.ill[1:], "1?"]).to_csv(), "line 151: .* is in no other row"),
        (lambda frame: frame.assign(PatientId=frame.index // 3).to_csv(), "'PatientId' looks like a unit"),
        (lambda frame: frame.assign(PatientId=frame.index).to_csv(), "'PatientId' is named like an id.*unit"),
        (lambda frame: frame.assign(part=np.resize(["train", "test"], ROWS)).to_csv(), "'part' looks like a division"),
        (lambda frame: frame.rename(columns={"ill": "il"}).to_csv(), "no column 'ill'.*did you mean 'il'"),
        (lambda frame: frame.rename(columns={"income": "age"}).to_csv(), "two columns are named 'age'"),
        (lambda frame: frame.to_csv(header=False), r"if the file has no header, all with `header"),
        (lambda frame: frame.to_csv()[:-12], "line 151, which starts with '149', has . of the header's 7 cells"),
        (lambda frame: frame.drop(columns="pain").to_csv().replace("\n3,", '\n3,"'), "line 5 opens a quote"),
        (lambda frame: frame[:0].to_csv(), "lists no examples"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, spoil, expected):
    (tmp_path / "t.csv").write_text(spoil(patients()))
    with pytest.raises(InputError, match=expected):
        plan(tmp_path, SWEEP)


@pytest.mark.parametrize(("mark", "missing"), [(-999, [-999]), (-1, {"ILL": -1}), (".", [])])
def test_a_mark_of_a_missing_value_is_no_class(tmp_path, mark, missing):
    (frame := patients()).assign(ill=[0, mark, mark, *frame.ill[3:]]).to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match=f"line 3: the label '{mark}' marks a missing value"):
        read(tmp_path, missing=missing)
    assert read(tmp_path, missing=missing, categories="ill")


def test_official_splits_groups_and_units_are_followed_and_are_no_features(tmp_path):
    frame = patients().assign(fold=np.resize([0, 0, 0, 1, 2, 9], ROWS), person=np.arange(ROWS) % 30)
    frame.to_csv(tmp_path / "t.csv", index=False)
    columns = "{label: ill, group: smokes, unit: person, split: fold}"
    text = TINY.replace("RotatedDigits: {}", f"Mine: {{use: Table, path: t.csv, columns: {columns}, drop: site}}")
    with pytest.raises(InputError, match=r"line 7: it is not clear which split '9' is.*leave_out"):
        plan(tmp_path, text, "datasets.Mine.splits={train: 0, valid: 1, test: 2}")
    setup = setup_of(tmp_path, "datasets.Mine.splits={train: 0, valid: 1, test: 2, leave_out: 9}", text=text)
    for fold, split in enumerate(["id_train", "id_valid", "ood_test"]):
        examples = setup.splits[split]["all"]
        assert sorted(setup.data.ids_of(examples.rows)) == frame.index[frame.fold == fold].tolist()
        assert examples.attributes.tolist() == frame.smokes[setup.data.ids_of(examples.rows)].tolist()
    assert [*setup.preprocessing["numbers"], *setup.preprocessing["categories"]] == ["age", "income", "pain"]


def test_a_test_file_never_trains_because_of_a_column_that_happens_to_be_called_split(tmp_path):
    def write(in_train, in_test):
        frame = patients()
        frame[::2].assign(split=np.resize(in_train, ROWS // 2)).to_csv(tmp_path / "train.csv", index=False)
        frame[1::2].assign(split=in_test).to_csv(tmp_path / "test.csv", index=False)
        return Table(path=tmp_path / "*.csv", columns=COLUMNS)

    assert list(write("train", "train").official_splits()) == ["train", "test"]
    assert list(write(["train", "val"], "test").official_splits()) == ["train", "valid", "test"]
    with pytest.raises(InputError, match=r"test.csv.* says 'train'"):
        write(["train", "val"], "train").official_splits()


def test_the_examples_that_refit_a_head_are_encoded_like_the_others(tmp_path):
    patients().to_csv(tmp_path / "t.csv", index=False)
    setup = setup_of(tmp_path, text=SWEEP.replace("ERM", "DFR"))
    assert setup.refit_examples["a"].all_inputs is setup.splits["ood_test"]["c"].all_inputs


def test_copies_stay_on_one_side_whatever_their_row_numbers(tmp_path):
    frame = patients().dropna()
    pd.concat([frame, frame[frame.site == "a"]], ignore_index=True).to_csv(tmp_path / "t.csv")
    trained, held_out = (
        {row.tobytes() for row in split["a"].inputs} for split in [*setup_of(tmp_path).splits.values()][:2]
    )
    assert held_out and trained.isdisjoint(held_out)
