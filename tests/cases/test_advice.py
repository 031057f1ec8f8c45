"""Following the advice of a refusal of data ends in a right result.

Each fault lists the pieces of advice that its refusal gives, with what a user does to follow each. Where advice has a
condition, such as "if it is a quantity", it is followed on data that meets the condition.
"""

import shutil
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from own_study import SITES, arrays_study, loans, manifest_study, stripes, table_study, visits
from PIL import Image

ROWS = np.arange(300)
RANDOM = np.random.default_rng(0)
DRAWN = RANDOM.integers(10**6, size=300)
PATIENT = ROWS % 75


@dataclass
class Cure:
    """`words` are in the refusal. `options` are added to the dataset, and `cells` replace the faulty column."""

    words: str
    options: dict = field(default_factory=dict)
    cells: object = None
    keeps: bool = True
    """Whether the column is a feature afterwards."""


def among(values, odd=None):
    cells = np.array(values, object)[DRAWN % len(values)]
    return cells if odd is None else np.where(ROWS == 7, odd, cells)


def listed(option, name, keeps=True):
    return Cure(f"`{option}`", {option: [name]}, keeps=keeps)


def as_unit(name):
    return Cure("`columns: {unit: ", {"columns": {"unit": name}}, keeps=False)


COLUMNS = {
    "order_id": (DRAWN, [as_unit("order_id"), listed("drop", "order_id", False), listed("numbers", "order_id")]),
    "kind_id": (among([1, 2, 3]), [listed("categories", "kind_id")]),
    "patient": (PATIENT, [as_unit("patient")]),
    "serial": (ROWS, [listed("drop", "serial", False), listed("numbers", "serial")]),
    "postcode": (among(["02134", "94110"]), [listed("categories", "postcode"), listed("numbers", "postcode")]),
    "seen": (
        among(["2024-01-31", "2023-05-02"]),
        [
            listed("drop", "seen", False),
            listed("categories", "seen"),
            Cure("turn it into numbers", cells=among([2024, 2023])),
        ],
    ),
    "dose": (
        among([1, 2, 3], "n.d."),
        [
            Cure("Write plain numbers", cells=among([1, 2, 3])),
            Cure("`missing`", {"missing": ["n.d."]}),
            listed("categories", "dose"),
        ],
    ),
    "note": ([f"note x{each}y" for each in DRAWN], [listed("drop", "note", False)]),
    "colour": (
        among(["red", "blue"], "Red"),
        [Cure("spell it one way", cells=among(["red", "blue"])), listed("categories", "colour")],
    ),
    "size": (among([1.5, 2.5], "2,5"), [Cure("use one decimal mark", cells=among([1.5, 2.5]))]),
    "share": (among(["5%", "7%"], "0.06"), [Cure("use one unit", cells=among(["5%", "7%"], "6%"))]),
    "count": (
        among([1, 2], "1e999"),
        [Cure("correct it", cells=among([1, 2])), Cure("`missing`", {"missing": ["1e999"]})],
    ),
}


def assert_right(study, sizes=(200, 100)):
    assert (study.model().classes, study.sizes()) == (["late", "paid"], sizes)
    assert study.accuracy() >= 97


def follow_until_it_trains(folder, cures):
    """`cures` has one for each faulty column."""
    frame, options = loans().assign(**{name: COLUMNS[name][0] for name in cures}), {}
    study, waiting = table_study(folder), dict(cures)
    while waiting:
        study.write(frame)
        lines = study.refusal(**options).splitlines()
        name, line = next((name, line) for name in waiting for line in lines if f"column {name!r}" in line)
        cure = waiting.pop(name)
        assert cure.words in line
        for option, value in cure.options.items():
            options[option] = options.get(option, []) + value if isinstance(value, list) else value
        if cure.cells is not None:
            frame[name] = cure.cells
    study.write(frame)
    assert_right(study.run(**options))
    assert study.features() == sorted(["income", "rate", *(name for name, cure in cures.items() if cure.keeps)])
    assert "patient" not in cures or study.divided_units(PATIENT) == []


@pytest.mark.parametrize(
    ("name", "cure"),
    [(name, cure) for name, (_, cures) in COLUMNS.items() for cure in cures],
    ids=lambda value: getattr(value, "words", value),
)
def test_each_advice_on_a_column(tmp_path, name, cure):
    follow_until_it_trains(tmp_path, {name: cure})


@pytest.mark.parametrize("seed", range(10))
def test_any_advice_on_any_mixture_of_faults(tmp_path, seed):
    random = np.random.default_rng(seed)
    names = random.choice(list(COLUMNS), 4, replace=False).tolist()
    # The data has one unit at most.
    fitting = {name: COLUMNS[name][1][name == "order_id" :] for name in names}
    follow_until_it_trains(tmp_path, {name: cures[random.integers(len(cures))] for name, cures in fitting.items()})


@pytest.mark.parametrize("seed", range(8))
def test_no_option_that_a_refusal_offers_for_a_feature_lets_patients_leak(tmp_path, seed):
    random, study = np.random.default_rng(seed), table_study(tmp_path)
    frame, person = visits(int(random.integers(60, 300)), int(random.integers(2, 9)))
    name = str(random.choice(["id", "PatientId", "record", "case no", "Patient #", "uuid"]))
    form = random.choice(["{}", "{:06}", "P-{}", "{:x}z", "2001-01-01 {}"])
    study.write(frame.assign(**{name: [form.format(number) for number in random.permutation(999)[person]]}))
    for option in ("drop", "categories", "numbers"):
        assert "looks like a unit" in study.refusal(**{option: [name]})
    assert study.run(columns={"unit": name}).divided_units(person) == []


def table(spoil=lambda frame: frame, **written):
    return lambda study: study.write(spoil(loans()), **written)


def text(spoil):
    return lambda study: study.write(spoil(loans().to_csv(index=False)))


def files(**by_name):
    def write(study):
        for path in study.folder.glob("*.csv"):
            path.unlink()
        for name, rows in by_name.items():
            study.write(loans()[rows] if isinstance(rows, slice) else rows, f"{name}.csv")

    return write


def split_as(*values, name="split"):
    """The first two thirds have all values but the last."""
    cells = [*np.resize(values[:-1], 200), *[values[-1]] * 100]
    return table(lambda frame: frame.drop(columns="environment").assign(**{name: cells}))


def first_row(**cells):
    return table(lambda frame: pd.concat([pd.DataFrame([dict(frame.iloc[0]) | {"income": 5000} | cells]), frame]))


def bare(rows):
    return loans().drop(columns="environment")[rows]


def in_thousands(mark):
    return table(lambda frame: frame.assign(rate=[f"{rate:.0f}{mark}000" for rate in frame.rate], income=1), sep=";")


def with_unit(*values, **more):
    return table(lambda frame: frame.assign(unit=[*values, *PATIENT[len(values) :]], **more))


def grades(form):
    return table(lambda frame: frame.assign(label=frame.rate.map(form)))


OFFICIAL, PATTERN = {"test_envs": None}, {"test_envs": None, "path": "*.csv"}
FIRST, LAST, CLEAN = slice(200), slice(200, None), table()
SITE = table(lambda frame: frame.rename(columns={"environment": "site"}))
SPARE = table(lambda frame: frame.iloc[[*ROWS, 0]].assign(split=["train"] * 200 + ["test"] * 100 + ["spare"]))
ONE_ROW = first_row(environment="east")
STRADDLING = with_unit(split=np.resize(["train"] * 6 + ["test"], 300))
# What writes the files and the dataset's options, then the advice, and the files or options that follow it.
FILES = [
    (SITE, {}, "`columns: {environment: NAME}`", {"columns": {"environment": "site"}}),
    (
        split_as(1, 2, name="fold"),
        OFFICIAL,
        "`columns: {split: NAME}`",
        {"columns": {"split": "fold"}, "splits": {"train": 1, "test": 2}},
    ),
    (files(data=bare(FIRST), test=bare(LAST)), OFFICIAL, "`path: ./*.csv`", PATTERN),
    (split_as("train", "test", name="usage"), OFFICIAL, "`columns: {split: NAME}`", {"columns": {"split": "usage"}}),
    (table(lambda frame: frame.assign(subset=among(["x", "y"]))), {}, "`ignore_split: true`", {"ignore_split": True}),
    (
        split_as(0, 1, 2),
        OFFICIAL,
        "`splits: {train: 0, valid: 1, test: 2}`",
        {"splits": {"train": 0, "valid": 1, "test": 2}},
    ),
    (SPARE, OFFICIAL, "`splits: {leave_out: 'spare'}`", {"splits": {"leave_out": "spare"}}),
    (split_as("train", "val"), OFFICIAL, "`splits: {test: VALUE}`", {"splits": {"test": "val"}}),
    (
        split_as("train", "val", "dev", "test"),
        OFFICIAL,
        "list both under `valid`",
        {"splits": {"valid": ["val", "dev"]}},
    ),
    (split_as("dev", "test"), OFFICIAL, "`splits: {train: VALUE}`", {"splits": {"train": "dev"}}),
    (
        split_as("a", "b", name="fold"),
        OFFICIAL | {"splits": {"train": "a", "test": "b"}},
        "Name it in `columns`",
        {"columns": {"split": "fold"}},
    ),
    (files(all=FIRST, test=LAST), PATTERN, "`splits: {train: ''}`", {"splits": {"train": ""}}),
    (files(all=FIRST, test=LAST), PATTERN, "such as `_train`", files(all_train=FIRST, test=LAST)),
    (
        files(a_train=bare(FIRST), test=bare(LAST)),
        PATTERN,
        "as in train.csv",
        files(train=bare(FIRST), test=bare(LAST)),
    ),
    (files(train=FIRST, test=LAST, notes="Some loans"), PATTERN, "move it", files(train=FIRST, test=LAST)),
    (
        files(train=bare(FIRST).assign(split="train"), test=bare(LAST).assign(split=among(["train", "val"])[:100])),
        PATTERN,
        "To follow the files, remove it",
        files(train=bare(FIRST), test=bare(LAST)),
    ),
    (
        table(lambda frame: frame.rename(columns={"label": "y"})),
        {},
        "`columns: {label: NAME}`",
        {"columns": {"label": "y"}},
    ),
    (table(header=False), {}, "`header: [NAME, ...]`", {"header": list(loans())}),
    (table(sep=" "), {}, "commas, semicolons, tabs or bars", table(sep="|")),
    (
        lambda study: loans().to_csv(study.folder / "data.csv", encoding="utf-16"),
        {},
        "'CSV UTF-8'",
        table(encoding="utf-8-sig"),
    ),
    (text(lambda lines: lines + "9,5,000,north,paid\n"), {}, "quote a value", CLEAN),
    (
        table(lambda frame: frame.set_axis(ROWS * 2), index=True, index_label=False),
        {},
        "give the header a cell",
        table(index=True),
    ),
    (text(lambda lines: lines + "Total,9\n"), {}, "or remove it", CLEAN),
    (text(lambda lines: lines.replace("\n", '\n"', 1)), {}, "close or remove it", CLEAN),
    (table(lambda frame: pd.concat([frame, frame.income + 1], axis=1)), {}, "Rename or remove one", CLEAN),
    (table(lambda frame: frame.rename(columns={"income": ""})), {}, "give it one", CLEAN),
    (CLEAN, {"drop": ["income"], "numbers": ["income"]}, "keep it in one", {"numbers": None}),
    (in_thousands(","), {}, "`decimal: '.'`", {"decimal": "."}),
    (in_thousands(","), {}, "`decimal: ','`", {"decimal": ","}),
    (first_row(label=""), {}, "`skip_unlabelled: true`", {"skip_unlabelled": True}),
    (first_row(label="Paid"), {}, "spell it one way", CLEAN),
    (first_row(environment=""), {}, "remove those that have none", CLEAN),
    (ONE_ROW, {}, "Leave it out of `train_envs`", {"train_envs": SITES[:2]}),
    (with_unit(""), {}, "a value of its own", with_unit(999)),
    (STRADDLING, {}, "`ignore_split: true`", {"ignore_split": True}),
    (
        STRADDLING,
        OFFICIAL,
        "Put all examples of a unit in one split",
        with_unit(split=np.where(PATIENT < 50, "train", "test")),
    ),
    (
        table(lambda frame: frame.assign(unit=ROWS // 12)),
        {},
        "add its name to them",
        table(lambda frame: frame.assign(unit=frame.environment + (ROWS // 12).astype(str))),
    ),
    (grades(float), {}, "Cut the quantity into classes", grades(lambda rate: "late" if rate > 15 else "paid")),
]


@pytest.mark.parametrize(("write", "options", "words", "cure"), FILES, ids=[case[2] for case in FILES])
def test_each_advice_on_a_file(tmp_path, write, options, words, cure):
    write(study := table_study(tmp_path, **options))
    assert words in study.refusal()
    if callable(cure):
        cure(study)
    assert_right(study.run(**({} if callable(cure) else cure)))
    if "unit" in (frame := pd.read_csv(next(tmp_path.glob("*.csv")))):
        assert study.divided_units(frame.unit) == []


def test_an_environment_of_one_row_can_join_another(tmp_path):
    ONE_ROW(study := table_study(tmp_path))
    assert "give its examples to another environment" in study.refusal()
    first_row(environment="north")(study)
    assert_right(study.run(), (201, 100))


@pytest.mark.parametrize(("late", "paid", "options"), [("0.5", "1.5", {}), ("-1", "1", {"missing": [-1]})])
def test_a_label_that_is_listed_in_categories_gives_its_classes(tmp_path, late, paid, options):
    grades(lambda rate: late if rate > 15 else paid)(study := table_study(tmp_path, **options))
    assert "list the column in `categories`" in study.refusal()
    assert (study.run(categories=["label"]).model().classes, study.accuracy()) == ([late, paid], 100)


@pytest.mark.parametrize("are_copies", [True, False])
def test_each_answer_about_copies(tmp_path, are_copies):
    rows = np.where(ROWS % 3 == 0, ROWS + 2 * (ROWS < 150), ROWS)
    (study := table_study(tmp_path)).write(loans().iloc[rows].assign(environment=loans().environment.to_numpy()))
    assert f"`find_copies: {str(are_copies).lower()}`" in study.refusal()
    assert_right(study.run(find_copies=are_copies), (150 if are_copies else 200, 100))
    assert bool(study.divided_units(rows)) != are_copies


def test_a_column_of_lists_can_be_dropped(tmp_path):
    loans().assign(tags=[[1]] * 300).to_parquet(tmp_path / "data.parquet")
    study = table_study(tmp_path, path="data.parquet")
    assert "list it in `drop`" in study.refusal()
    assert_right(study.run(drop=["tags"]))


LABELS = np.arange(60) % 4
NAMES = [f"images/{row}.png" for row in range(60)]


def manifest(paths=NAMES, extra=None):
    rows = pd.DataFrame({"path": paths, "label": LABELS, "environment": np.resize(SITES, 60)})
    return lambda study: study.write(rows if extra is None else pd.concat([rows, rows[:1].assign(**extra)]))


def spoiled(change):
    return lambda study: (manifest()(study), change(study.folder / NAMES[0]))


def with_a_second_page(path):
    with Image.open(path) as picture:
        picture.copy().save(path, "TIFF", save_all=True, append_images=[Image.new("RGB", (8, 8))])


def with_a_namesake(study):
    manifest([name.removesuffix(".png") for name in NAMES])(study)
    shutil.copy(study.folder / NAMES[1], study.folder / "images/0.jpg")


def lists(shift):
    def write(study):
        for site, name in enumerate(SITES):
            rows = range(site, 60, 3)
            study.pictures([f"{name}/{LABELS[row]}/{row}.png" for row in rows], stripes(LABELS)[rows])
            lines = [f"{name}/{LABELS[row]}/{row}.png {LABELS[row] + shift * site}\n" for row in rows]
            study.write("".join(lines), f"{name}.txt")
        study.dataset["path"] = "*.txt"

    return write


IMAGES = [
    (manifest([name.removeprefix("images/") for name in NAMES]), "Set `root`", {"root": "images"}),
    (manifest([f"/old/{name}" for name in NAMES]), "`strip_prefix`", {"strip_prefix": "/old"}),
    (manifest(extra={"path": "gone.png"}), "Correct or remove those rows", manifest()),
    (manifest(extra={}), "Correct or remove those rows", manifest()),
    (manifest(extra={"environment": "west", "label": 1}), "Give each one label", manifest()),
    (manifest(extra={"label": ""}), "`skip_unlabelled: true`", {"skip_unlabelled": True}),
    (manifest(extra={"label": "2?"}), "correct or remove it", manifest()),
    (with_a_namesake, "add its suffix", manifest()),
    (lists(shift=1), "give each class one number", lists(shift=0)),
    (spoiled(with_a_second_page), "`first_page: true`", {"first_page": True}),
    (spoiled(lambda path: path.write_text("torn")), "repair", lambda study: study.pictures(NAMES, stripes(LABELS))),
]


@pytest.mark.parametrize(("write", "words", "cure"), IMAGES, ids=[case[1] for case in IMAGES])
def test_each_advice_on_a_manifest(tmp_path, write, words, cure):
    (study := manifest_study(tmp_path)).pictures(NAMES, stripes(LABELS))
    write(study)
    assert words in study.refusal()
    if callable(cure):
        cure(study)
    study.run(**({} if callable(cure) else cure))
    assert (study.model().classes, study.sizes(), study.accuracy()) == ([*"0123"], (40, 20), 100)


@pytest.mark.parametrize(
    ("folders", "words", "options", "sizes"),
    [
        (["train/{c}", "train/{c}", "val/{c}"], "`splits: {test: VALUE}`", {"splits": {"test": "val"}}, (40, 20)),
        (
            ["a/train/{c}", "a/test/{c}", "b/{c}"],
            "`ignore_split: true`",
            {"ignore_split": True, "test_envs": ["b"]},
            (40, 20),
        ),
    ],
)
def test_each_advice_on_an_image_folder(tmp_path, folders, words, options, sizes):
    study = manifest_study(tmp_path, use="ImageFolder", path=None, root="images", test_envs=None)
    study.pictures([f"images/{folders[row % 3].format(c=LABELS[row])}/{row}.png" for row in range(60)], stripes(LABELS))
    assert words in study.refusal()
    assert (study.run(**options).model().classes, study.sizes(), study.accuracy()) == ([*"0123"], sizes, 100)


GOOD = {"inputs": np.float64(stripes(LABELS)[:, :, 0, 0]) / 200, "labels": LABELS, "environments": np.resize(SITES, 60)}
FAR = GOOD["inputs"] + 1e9
PICTURES = np.uint8(stripes(LABELS)).transpose(0, 3, 1, 2)
SPLITS = np.resize(["train", "train", "test"], 60)
GAP = {name: np.concatenate([each, each[:1] * np.nan if name == "labels" else each[:1]]) for name, each in GOOD.items()}
# The arrays that differ from the good ones, then the advice, and the arrays and options that follow it.
ARRAYS = [
    ({"labels": None, "y": LABELS}, "`columns: {label: NAME}`", {}, {"columns": {"label": "y"}}),
    ({"labels": LABELS.astype(object)}, ".astype(str)", {"labels": LABELS.astype(object).astype(str)}, {}),
    ({"labels": np.eye(4)[LABELS]}, ".argmax(axis=1)", {"labels": np.eye(4)[LABELS].argmax(axis=1)}, {}),
    ({"inputs": PICTURES}, ".transpose(0, 2, 3, 1)", {"inputs": PICTURES.transpose(0, 2, 3, 1)}, {}),
    ({"inputs": FAR}, "Subtract its mean", {"inputs": FAR - FAR.mean(axis=0)}, {}),
    (
        {"inputs": np.where(np.eye(60, 8, -59), np.nan, GOOD["inputs"])},
        "Fill or remove",
        {"inputs": GOOD["inputs"]},
        {},
    ),
    ({"phase": SPLITS}, "`columns: {split: NAME}`", {}, {"columns": {"split": "phase"}}),
    ({"phase": np.sort(SPLITS)}, "`ignore_split: true`", {}, {"ignore_split": True}),
    (GAP, "`skip_unlabelled: true`", {}, {"skip_unlabelled": True}),
]


@pytest.mark.parametrize(("faulty", "words", "mended", "options"), ARRAYS, ids=[case[1] for case in ARRAYS])
def test_each_advice_on_arrays(tmp_path, faulty, words, mended, options):
    arrays, study = {name: each for name, each in (GOOD | faulty).items() if each is not None}, arrays_study(tmp_path)
    np.savez(tmp_path / "data.npz", **arrays)
    assert words in study.refusal()
    np.savez(tmp_path / "data.npz", **arrays | mended)
    assert (study.run(**options).model().classes, study.sizes(), study.accuracy()) == ([*"0123"], (40, 20), 100)


def test_numbered_classes_that_look_like_a_quantity_can_be_given_as_text(tmp_path):
    labels, study = np.arange(300) // 12, arrays_study(tmp_path)
    arrays = {"inputs": np.eye(25)[labels] + RANDOM.normal(0, 0.01, (300, 25)), "environments": np.resize(SITES, 300)}
    np.savez(tmp_path / "data.npz", labels=labels + 100, **arrays)
    assert ".astype(int).astype(str)" in study.refusal()
    np.savez(tmp_path / "data.npz", labels=(labels + 100).astype(int).astype(str), **arrays)
    assert (len(study.run().model().classes), study.accuracy()) == (25, 100)
