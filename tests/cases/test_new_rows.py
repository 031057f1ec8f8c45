"""A row that `predict` reads, from a file or a DataFrame, gets the inputs that it would have had in training."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from own_study import SITES, loans, table_study

from shiftsweep.datasets.core.errors import InputError

ROWS = 90
CATEGORIES = [
    ["red", "dark blue", "green, pale"],
    ["007", "012", "120"],
    ["250", "250.0", "250.00", "V45"],
    ["1.10", "1.25", "2.5"],
    ["1.0", "2.0", "3.0"],
    ["TRUE", "FALSE"],
]


def random_table(random):
    """Its cells as text, the same values as pandas would hold them, and the options that describe it."""
    marks = str.maketrans(",.", ".,") if (has_comma := random.random() < 0.5) else {}
    text, typed = {}, {}
    for name, scale, form in [
        ("plain", 1, "{:.2f}"),
        ("three", 1, "{:.3f}"),
        ("thousands", 1000, "{:,.0f}"),
        ("price", 900, random.choice(["${:,.2f}", "{:,.0f} €"])),
        ("share", 9, "{:.1f}%"),
        ("dose", 1, "{:.0f}"),
    ]:
        cells = [form.format(value) for value in scale * random.uniform(1, 9, ROWS)]
        typed[name] = [float(cell.strip("$€% ").replace(",", "")) for cell in cells]
        text[name] = [cell.translate(marks) for cell in cells]
    yes, no = [("yes", "no"), ("True", "False")][random.integers(2)]
    typed["smokes"] = (smokes := random.random(ROWS) < 0.5).astype(object)
    text["smokes"] = np.where(smokes, yes, no)
    text["code"] = typed["code"] = random.choice(CATEGORIES[random.integers(len(CATEGORIES))], ROWS)
    text, typed = pd.DataFrame(text), pd.DataFrame(typed)
    gaps = random.random(text.shape) < 0.1
    text, typed = text.mask(gaps, random.choice(["", "?", "NA", "-99"], text.shape)), typed.mask(gaps)
    # A number would not say whether it is in per cent.
    typed["share"] = text.share
    if "V45" not in set(text.code):
        typed["code"] = pd.read_csv(io.StringIO(typed[["code", "plain"]].to_csv())).code
    separator = random.choice([";", "\t"] if has_comma else [",", "\t", ";"])
    return text, typed, separator, {"categories": ["code"], "missing": [-99]}


@pytest.mark.parametrize("seed", range(12))
def test_any_rows_in_any_form_get_the_logits_that_the_run_saved(tmp_path, seed):
    random = np.random.default_rng(seed)
    text, typed, separator, options = random_table(random)
    study = table_study(tmp_path, max_steps=5, **options)
    study.write(text.assign(label=random.choice(["a", "b"], ROWS), environment=np.resize(SITES, ROWS)), sep=separator)
    model = study.run().model()
    with np.load(study.results / "runs" / model.key / "predictions.npz") as saved:
        parts = [name.removesuffix("ids") for name in saved if name.endswith("/ids")]
        ids, logits = (np.concatenate([saved[part + name] for part in parts]) for name in ("ids", "logits"))
    assert np.ptp(logits, axis=0).min() > 0.01
    for size in [1, 1, 1, 1, 2, 3, ROWS]:
        chosen, columns = random.choice(ROWS, size, replace=False), random.permutation(text.columns)
        as_text, as_typed = text.loc[ids[chosen], columns], typed.loc[ids[chosen], columns]
        as_typed.infer_objects().to_parquet(tmp_path / "new.parquet")
        files = [study.write(as_text, f"new{n}.csv", sep=each) for n, each in enumerate([separator, "\t", "|"])]
        for source in (*files, tmp_path / "new.parquet", as_text, as_typed):
            np.testing.assert_allclose(model.logits(source), logits[chosen], atol=1e-5, err_msg=str(source))


def as_the_last_release_stored_it(study):
    path = study.results / "runs" / study.key() / "preprocessing.json"
    fitted = json.loads(path.read_text())
    del fitted["notation"]
    for scaling in fitted["numbers"].values():
        del scaling["low"], scaling["high"]
    path.write_text(json.dumps(fitted))


def test_a_rate_in_per_cent_is_not_confused_with_a_fraction(tmp_path):
    (study := table_study(tmp_path)).write(loans().assign(rate=lambda frame: frame.rate.map("{}%".format)))
    with_sign = study.write("rate,income\n7.5%,5000\n22%,5000\n", "sign.csv")
    fractions = study.write("rate,income\n0.075,5000\n0.22,5000\n", "fractions.csv")
    assert study.run().predict(with_sign) == ["paid", "late"]
    assert "'rate' has '0.075' on line 2, but in training it was in per cent" in study.predict_refusal(fractions)
    with pytest.raises(InputError, match="per cent"):
        study.model().predict(pd.read_csv(fractions))
    as_the_last_release_stored_it(study)
    assert (study.predict(with_sign), study.said) == (["paid", "late"], "")
    study.predict(fractions)
    assert "the column 'rate' has 0.075 on line 2" in study.said


@pytest.mark.parametrize(("trained", "new", "fits"), [("${}", "{}", True), ("${}", "€{}", False), ("{}", "{}%", False)])
def test_another_sign_is_refused_and_a_bare_amount_is_not(tmp_path, trained, new, fits):
    (study := table_study(tmp_path)).write(loans().assign(rate=lambda frame: frame.rate.map(trained.format)))
    path = study.run().write(f"rate,income\n{new.format(22)},5000\n", "new.csv")
    assert study.predict(path) == ["late"] if fits else "'rate'" in study.predict_refusal(path)


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    """Trained on a file with decimal commas, in which an income of over 5,000 is `high`."""
    frame = loans().assign(label=lambda frame: np.where(frame.income > 5000, "high", "low"))
    (study := table_study(tmp_path_factory.mktemp("german"))).write(frame, sep=";", decimal=",")
    return study.run()


def test_the_training_file_s_decimal_comma_holds_for_new_rows(german):
    assert german.predict(german.write("rate\tincome\n9\t8.000\n9\t2.000\n", "new.tsv")) == ["high", "low"]
    mixed = pd.DataFrame({"rate": 9, "income": ["8.000", 8.125, 8000]})
    assert list(german.model().predict(mixed).prediction) == ["high", "low", "high"]


@pytest.mark.parametrize(
    "text", ["rate,income\n9,8.000\n", "rate\tincome\n9.5\t8.000\n", "rate\tincome\n9\t8.000\n9\t1.5\n"]
)
def test_a_file_that_seems_to_have_another_mark_is_not_guessed_at(german, text):
    path = german.write(text, "new.csv")
    assert "'8.000' on line 2, which can be read in two ways" in german.predict_refusal(path)
    assert german.predict(path, "--decimal", ".")[0] == "low"


def test_a_later_edit_of_the_sweep_file_changes_no_rule_and_the_odd_value_is_named(tmp_path):
    (study := table_study(tmp_path)).write(loans())
    new = pd.DataFrame({"rate": [22, 22], "income": [5000, -999]})
    key, before = study.run().key(), study.model().preprocess(new)
    assert study.run(missing=[-999]).key() == key
    study.predict(study.write(new, "new.csv"))
    assert "the column 'income' has -999 on line 3" in study.said
    assert study.model().preprocess(new).equal(before)
    record = json.loads((path := study.results / "runs" / key / "record.json").read_text())
    del record["network"]
    path.write_text(json.dumps(record))
    assert study.model().preprocess(new).equal(before)


def test_ordinary_rows_get_no_warning_and_a_column_on_another_scale_does(german):
    german.predict(german.folder / "data.csv")
    assert german.said == ""
    for frame, name in [(loans().eval("rate = rate / 100"), "rate"), (loans().assign(income=np.nan), "income")]:
        german.predict(german.write(frame.round(4), "new.csv"))
        assert f"the column {name!r}" in german.said


def test_a_third_answer_among_yes_and_no_is_named_with_its_line(tmp_path):
    (study := table_study(tmp_path)).write(loans().assign(rate=lambda frame: np.where(frame.rate > 15, "yes", "no")))
    new = "income,rate\n5000,yes\n5000,no\n5000,1\n5000,{}\n"
    for odd in ("unknown", "2"):
        refusal = study.run().predict_refusal(study.write(new.format(odd), "new.csv"))
        assert f"has '{odd}' on line 5, but in training it held yes and no" in refusal
    assert study.predict(study.write(new.format(""), "new.csv"))[:3] == ["late", "paid", "late"]


@pytest.mark.parametrize(
    "text", ["rate\n7.5\n22\n", "rate\n7,5\n22,5\n", ",rate\n0,7.5\n1,22\n", '"rate"\n"1",7.5\n"2",22\n']
)
def test_a_model_of_one_column(tmp_path, text):
    (study := table_study(tmp_path)).write(loans().drop(columns="income"))
    assert study.run().predict(study.write(text, "new.csv")) == ["paid", "late"]


def test_a_row_that_lacks_every_value_keeps_its_place(german):
    assert german.predict(german.write("rate,income\n9,8000\n,\n9,2000\n", "new.csv"))[::2] == ["high", "low"]
    assert "line 3 has no value" in german.said


def test_what_pandas_has_made_of_a_category_is_not_guessed_at(tmp_path, caplog):
    random, study = np.random.default_rng(0), table_study(tmp_path, categories=["code"])
    study.write(loans().assign(code=random.choice(["1.1", "1.10"], 300), wall=random.choice(["None", "brick"], 300)))
    model = study.run().model()
    with pytest.raises(InputError, match=r"could be the category '1.1' or '1.10'.*dtype=str"):
        model.predict(pd.read_csv(tmp_path / "data.csv"))
    model.predict(pd.read_csv(tmp_path / "data.csv", dtype=str))
    assert "keep_default_na=False" in caplog.text
    as_advised = pd.read_csv(tmp_path / "data.csv", dtype=str, keep_default_na=False)
    assert model.preprocess(as_advised).equal(model.preprocess(tmp_path / "data.csv"))
