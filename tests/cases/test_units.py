"""A patient is never on both sides of a split, whether or not anybody named the column."""

import numpy as np
import pandas as pd
import pytest
from own_study import SITES, arrays_study, loans, manifest_study, table_study, visits
from sklearn import datasets

RANDOM_NUMBERS = np.random.default_rng(1).choice(10**8, 1000, replace=False)
FORMS = {
    "text": lambda person: [f"p{number:x}q" for number in RANDOM_NUMBERS[person]],
    "scattered": lambda person: RANDOM_NUMBERS[person],
    "counted": lambda person: person + 1,
}


def assert_at_chance(study, units):
    assert study.divided_units(units) == []
    assert study.accuracy("id_valid") < 80


def assert_offers_unit_first(refusal, name):
    assert refusal[refusal.index("`") :].startswith(f"`columns: {{unit: {name}}}`")
    assert "drop" not in refusal.replace(refusal[: refusal.index(repr(name))], "")


def scans(study, column, frame, values):
    """A picture for each visit. Those of one patient differ only a little."""
    names = [f"scans/{row}.png" for row in range(len(frame))]
    tests = frame.filter(like="test").to_numpy()
    study.pictures(names, np.clip(128 + 40 * tests[:, :, None, None] + np.zeros((8, 3)), 0, 255))
    study.write(frame[["environment", "label"]].assign(path=names, **{column: values}))
    return pd.Series(values, names)


def save_arrays(folder, frame, **more):
    roles = {"labels": frame.label.to_numpy(str), "environments": frame.environment.to_numpy(str)}
    np.savez(folder / "data.npz", inputs=frame.filter(like="test").to_numpy(), **roles, **more)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["patient", "patient_nbr", "patient_id", "x7"])
def test_a_table_s_patients_are_found_by_their_values_whatever_their_name(tmp_path, name, form):
    frame, person = visits()
    (study := table_study(tmp_path)).write(frame.assign(**{name: FORMS[form](person)}))
    assert_offers_unit_first(study.refusal(), name)
    for option in ("drop", "categories", "numbers"):
        assert_offers_unit_first(study.refusal(**{option: [name]}), name)
    assert_at_chance(study.run(columns={"unit": name}), person)


@pytest.mark.parametrize(("name", "patients"), [("Subject", 15), ("id", 15), ("x7", 36), ("driver", 18)])
def test_a_few_patients_are_found(tmp_path, name, patients):
    frame, person = visits(patients, each=20)
    (study := table_study(tmp_path)).write(frame.assign(**{name: FORMS["text"](person)}))
    assert_offers_unit_first(study.refusal(drop=[name]), name)


def test_patients_are_found_when_they_are_named_as_the_group(tmp_path):
    frame, person = visits(60)
    (study := table_study(tmp_path)).write(frame.assign(who=person))
    assert_offers_unit_first(study.refusal(columns={"group": "who"}), "who")
    assert study.run(columns={"group": "who", "unit": "who"}).divided_units(person) == []
    save_arrays(tmp_path, frame, who=person)
    assert_offers_unit_first(arrays_study(tmp_path).refusal(columns={"group": "who"}), "who")


def test_patients_are_found_when_some_labels_are_wrong(tmp_path):
    frame, person = visits(100)
    flipped = np.random.default_rng(0).random(len(frame)) < 0.2
    frame.loc[flipped, "label"] = frame.label[flipped].map({"back": "home", "home": "back"})
    (study := table_study(tmp_path)).write(frame.assign(student=FORMS["text"](person)))
    assert_offers_unit_first(study.refusal(), "student")


def test_thirty_cases_are_found_in_a_manifest(tmp_path):
    frame, person = visits(30, each=6)
    scans(study := manifest_study(tmp_path), "case", frame, FORMS["text"](person))
    assert_offers_unit_first(study.refusal(), "case")


def test_patients_are_found_when_few_return_or_their_labels_change(tmp_path):
    study, random = table_study(tmp_path), np.random.default_rng(0)
    frame, person = visits(900, each=3)
    frame["x7"] = FORMS["scattered"](person)
    study.write(frame[(person < 150) | ~pd.Series(person).duplicated()])
    assert_offers_unit_first(study.refusal(), "x7")
    study.write(frame.assign(label=frame.label.mask(random.random(len(frame)) < 0.15, "home")))
    assert_offers_unit_first(study.refusal(), "x7")


def test_a_patient_who_is_seen_once_in_each_environment_is_found(tmp_path):
    frame, person = visits(each=3)
    frame["environment"] = np.array(SITES)[frame.groupby(person).cumcount()]
    (study := table_study(tmp_path)).write(frame.assign(x7=FORMS["scattered"](person)))
    assert_offers_unit_first(study.refusal(), "x7")


def test_naming_the_visit_does_not_hide_the_patient(tmp_path):
    frame, person = visits()
    visit = 4 * person + frame.groupby(person).cumcount() // 2
    (study := table_study(tmp_path)).write(frame.assign(visit=visit, x7=FORMS["scattered"](person)))
    assert_offers_unit_first(study.refusal(columns={"unit": "visit"}), "x7")
    assert_at_chance(study.run(columns={"unit": "x7"}, drop=["visit"]), person)


@pytest.mark.parametrize("name", ["unit", "Unit", "units"])
def test_a_table_s_column_unit_is_followed_and_is_no_feature(tmp_path, name):
    frame, person = visits()
    (study := table_study(tmp_path)).write(frame.assign(**{name: FORMS["scattered"](person)}))
    assert_at_chance(study.run(), person)
    assert name not in study.features()


@pytest.mark.parametrize("name", ["unit", "patient_id", "x7"])
def test_a_manifest_s_patients(tmp_path, name):
    (frame, person), study = visits(each=4), manifest_study(tmp_path)
    units = scans(study, name, frame, FORMS["text"](person))
    if name != "unit":
        assert_offers_unit_first(study.refusal(), name)
    assert_at_chance(study.run(columns={} if name == "unit" else {"unit": name}), units)


@pytest.mark.parametrize("name", ["units", "unit", "patient_ids", "x7"])
def test_an_npz_s_patients(tmp_path, name):
    (frame, person), study = visits(), arrays_study(tmp_path)
    save_arrays(tmp_path, frame, **{name: FORMS["scattered"](person)}, extra=np.zeros((len(frame), 3)))
    if "unit" not in name:
        assert_offers_unit_first(study.refusal(), name)
        assert study.run(not_units=[name]).divided_units(person)
    assert_at_chance(study.run(columns={} if "unit" in name else {"unit": name}), person)


def test_units_that_cannot_be_loaded_are_not_passed_over(tmp_path):
    frame, person = visits()
    save_arrays(tmp_path, frame, units=person.astype(object))
    assert "astype(str)" in arrays_study(tmp_path).refusal()


def test_a_user_who_knows_better_clears_one_column_and_no_other(tmp_path):
    frame, study = loans(), table_study(tmp_path)
    frame["subject"] = np.random.default_rng(0).choice(["art", "law", "maths", "music", "physics", "sport"], len(frame))
    study.write(frame)
    assert "`not_units: [subject]`" in study.refusal()
    assert study.run(not_units=["subject"]).features() == ["income", "rate", "subject"]
    assert "'subject'" in study.refusal()
    study.write(frame.assign(customer=frame.index // 6))
    assert_offers_unit_first(study.refusal(not_units=["subject"]), "customer")


def test_a_unit_of_measure_and_a_count_of_units_stay_features(tmp_path):
    random, study = np.random.default_rng(0), table_study(tmp_path)
    study.write(loans().assign(unit=random.choice(["kg", "lb"], 300), units=random.poisson(30, 300)))
    assert study.run().features() == ["income", "rate", "unit", "units"]


@pytest.mark.parametrize("rows", [300, 3000, 30_000])
@pytest.mark.parametrize("decides", ["age", "zip", "visits", "job"])
def test_ordinary_columns_are_no_units_even_if_the_label_follows_them(tmp_path, rows, decides):
    random = np.random.default_rng(rows)
    town, job = random.integers(200, size=rows), random.integers(30, size=rows)
    frame = loans(rows).assign(
        age=random.integers(18, 90, rows),
        zip=random.integers(10_000, 99_999, 200)[town],
        visits=random.negative_binomial(1, 0.05, rows),
        job=[f"job {chr(97 + each // 6)}{chr(97 + each % 6)}" for each in job],
    )
    frame["label"] = {
        "age": frame.age > 50,
        "zip": random.random(rows) < random.random(200)[town],
        "visits": frame.visits > 12,
        "job": job % 2,
    }[decides]
    (study := table_study(tmp_path)).write(frame)
    assert study.run(max_steps=1).features() == ["age", "income", "job", "rate", "visits", "zip"]


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_scikit_learn_s_tables_have_no_units(tmp_path, name):
    options = {"scaled": False} if name == "diabetes" else {}
    frame = getattr(datasets, f"load_{name}")(as_frame=True, **options).frame
    label = frame.pop("target")
    frame = frame.assign(label=label > 140 if options else label, environment=np.resize(SITES, len(frame)))
    (study := table_study(tmp_path)).write(frame)
    assert study.run(max_steps=1).sizes()[1] == len(frame) // 3


def test_the_heart_disease_files_have_no_units(tmp_path, real_data):
    header = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal label"
    path = str(real_data("heart-disease") / "processed.*.data")
    study = table_study(tmp_path, path=path, header=header.split(), categories=["cp", "thal"], test_envs=["va"])
    assert study.run(max_steps=1).sizes() == (720, 200)
    # Cleveland writes 1.0 where the others write 1.
    assert study.model().preprocessing["categories"]["cp"] == ["1", "2", "3", "4"]


def test_waterbirds_metadata_has_no_units(tmp_path, real_data):
    study = manifest_study(tmp_path, test_envs=None, splits={"train": 0, "valid": 1, "test": 2})
    frame = pd.read_csv(real_data("Waterbirds-metadata") / "metadata.csv.gz")
    # Backgrounds that recur say much about the label, but no more than the group does.
    study.write(frame.assign(background=frame.a * 10**4 + np.random.default_rng(0).choice(9999, 2000)[frame.id % 2000]))
    # Its pictures are not at hand, and they are looked for after the columns have passed.
    assert "there is no file" in study.refusal(columns={"path": "filename", "label": "y", "group": "a"})
