"""`analysis.predictions`, and the report's errors and classes."""

import base64
import gzip
import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from browser import SCREEN, browser_page
from PIL import Image
from published.manual import RESULTS
from scipy.special import softmax
from sklearn.metrics import confusion_matrix, recall_score
from support import REPOSITORY, TINY, arrays_sweep, blobs, train
from tiny_models import TEXT_SWEEP, reviews, text_study

from shiftsweep import analysis
from shiftsweep.analysis.report import figure_files
from shiftsweep.analysis.report.class_tables import class_section
from shiftsweep.analysis.report.mistake_lists import ErrorDisplay, mistake_section
from shiftsweep.analysis.report.mistakes import top_log_odds
from shiftsweep.analysis.report.page import write_report
from shiftsweep.analysis.summary.run_data import DataAtHand
from shiftsweep.analysis.summary.summarize import View, summarize
from shiftsweep.sweeps.cli import main
from shiftsweep.sweeps.importing.predictions import import_predictions
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results

CLASSES = ["<b>cat", "dog & co", "007"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    for number in range(135):
        path = folder / "images" / "abc"[number % 3] / CLASSES[number // 45] / f'"{number}<i>.png'
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    block = "Mine: {use: ImageFolder, root: images, image_size: 8, test_envs: [c]}"
    return folder, train(folder, TINY.replace("RotatedDigits: {}", block), "seeds=[0, 1, 2]")[0]


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    """They take seconds to draw."""
    monkeypatch.setattr(figure_files, "PLOT_MAKERS", {})


def errors_of(results, sweep=None, data_dir=None, everything=False):
    summary = summarize(results, results.launches(sweep)[-1], View())
    return mistake_section(summary, ErrorDisplay(DataAtHand(data_dir), "pictures"), everything)


def test_errors_on_your_own_texts_show_them_only_on_request(tmp_path):
    rows = [row | {"text": f"<b>{row['text']}"} for row in reviews()]
    text_study(tmp_path, rows)
    results, _ = train(tmp_path, TEXT_SWEEP, "max_steps=1")
    cards = [card for _, lists in errors_of(results).environments for card in lists[0].cards]
    assert cards and all(card.text == rows[int(card.id)]["text"] for card in cards)
    for options in ([], ["--errors", "pictures"]):
        assert main(["report", "--results", str(results.root), "--out", str(tmp_path / "page"), *options]) == 0
        assert (f"&lt;b&gt;{cards[0].text[3:]}" in (tmp_path / "page" / "index.html").read_text()) == bool(options)


def pixels_of(source):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))


def test_predictions_give_each_run_s_recorded_scores(study):
    frame = analysis.predictions(results=study[1].root, probabilities=True)
    assert " ".join(frame.columns[:9]) == "key algorithm seed split environment id label prediction confidence"
    assert len(frame) == 3 * 135 and not frame.duplicated(["key", "id"]).any()
    assert (frame.id.str.split("/").str[1] == frame.label).all()
    for (key, split, env), rows in frame.groupby(["key", "split", "environment"]):
        scores, accuracy = study[1].record(key).scores[split][env], (rows.label == rows.prediction).mean()
        nll = -np.mean([np.log(row[f"p:{row.label}"]) for _, row in rows.iterrows()])
        found = [accuracy, rows.confidence.mean() - accuracy, nll]
        assert found == pytest.approx([scores["acc"], scores["overconfidence"], scores["nll"]])
    assert set(analysis.predictions(results=study[1].root, splits="ood_test").environment) == {"c"}
    with pytest.raises(ResultsError, match="ood_test"):
        analysis.predictions(results=study[1].root, splits=["test"])


def test_predictions_of_old_runs_have_ids_or_say_why_not(tmp_path, caplog):
    frame = analysis.predictions(results=REPOSITORY / "tests/fixtures/format-1/results")
    assert frame.key.nunique() == 5 and frame.id.dtype == np.int64
    with pytest.raises(ResultsError, match="logits"):
        analysis.predictions("penalty-weight", RESULTS.root)
    copy = shutil.copytree(RESULTS.root, tmp_path / "results", ignore=shutil.ignore_patterns(RunFile.IDS))
    assert analysis.predictions("table1", copy, data_dir=tmp_path / "empty").id.isna().all()
    assert "6 of 12 runs are left out" in caplog.text and "--data-dir" in caplog.text


def test_a_file_name_need_not_be_unicode(study, tmp_path):
    images = shutil.copytree(study[0] / "images", tmp_path / "images")
    for path in images.glob("c/*/*"):
        path.rename(path.with_name(os.fsdecode(b"\xff") + path.name))
    results, _ = train(tmp_path, (study[0] / "sweep.yaml").read_text())
    assert all((images / name).exists() for name in analysis.predictions(results=results.root).id)
    [(_, [found]), *_] = errors_of(results).environments
    assert all(card.picture and card.id.encode() for card in found.cards)


def test_log_odds_are_those_of_the_confidence():
    confidence = softmax(logits := np.random.default_rng(0).normal(size=(50, 4)), axis=1).max(axis=1)
    np.testing.assert_allclose(top_log_odds(logits), np.log(confidence / (1 - confidence)))


def test_the_page_shows_the_files_of_the_most_confident_errors(study, tmp_path):
    folder, results = study
    assert main(["report", "--results", str(results.root), "--out", str(tmp_path), "--errors", "pictures"]) == 0
    wrong = analysis.predictions(results=results.root, splits="ood_test").query("label != prediction")
    expected = wrong.sort_values("confidence", ascending=False).drop_duplicates("id").head(8)
    with browser_page() as page:
        page.goto((tmp_path / "index.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == SCREEN["width"]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.locator("#errors > summary").click()
        cards = page.locator(".errors[open] figure").all()
        for card, row in zip(cards, expected.itertuples(), strict=True):
            assert card.inner_text().strip().splitlines() == [
                f"label {row.label}",
                f"predicted {row.prediction}",
                f"confidence {row.confidence:.1%}",
                f"wrong in {(wrong.id == row.id).sum()} of 3 seeds",
                f"id {row.id}",
            ]
            shown = pixels_of(card.locator("img").get_attribute("src"))
            np.testing.assert_array_equal(shown, Image.open(folder / "images" / row.id))


def test_a_picture_is_decoded_as_for_its_own_run(study, tmp_path):
    folder, results = study
    text = (folder / "sweep.yaml").read_text().replace("root: images", f"root: {folder / 'images'}")
    train(tmp_path, text.replace("image_size: 8", "image_size: 9"))
    [(_, [found]), *_] = errors_of(results).environments
    assert {pixels_of(card.picture).shape for card in found.cards} == {(8, 8, 3)}


def test_a_report_holds_nothing_of_single_examples_unless_it_is_asked_to(study, tmp_path):
    """This is the report that goes to MLflow."""
    page = write_report(study[1], study[1].launches()[-1], View(), tmp_path).read_text()
    assert "Most often taken for" in page and ".png" not in page and "image/png;" not in page


def test_without_the_data_errors_are_listed_by_id_with_the_reason(study, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path))
    section = errors_of(study[1])
    [(_, [found]), *_] = section.environments
    assert not found.has_examples and all((study[0] / "images" / name).exists() for name, _ in found.grid.rows)
    assert len(section.notes) == 1 and "--dry-run" in section.notes[0]


def test_numbers_get_no_pictures_and_no_note(tmp_path):
    section = errors_of(train(tmp_path, arrays_sweep(tmp_path, *blobs()))[0])
    assert [title for title, _ in section.environments] == ["Mine: OOD-Test c", "Mine: ID-Valid a", "Mine: ID-Valid b"]
    assert not section.notes and not any(found.has_examples for _, [found] in section.environments)


def test_a_shift_study_shows_its_hardest_environments_and_each_split_s_own_digits(tmp_path, real_data):
    raw = real_data("MNIST")
    angles = ", ".join(f"rotate-{angle}" for angle in (15, 30, 45, 60, 75))
    block = f"MNISTShifts: {{test_envs: [usps, mnist-test, {angles}]}}"
    results, _ = train(tmp_path, TINY.replace("RotatedDigits: {}", block))
    section = errors_of(results, data_dir=raw.parent)
    assert len(section.environments) == 7 and "lowest accuracy" in section.omissions[0] and not section.notes
    by_title = {title.partition(": ")[2]: found for title, [found] in errors_of(results, everything=True).environments}
    for title, part in [("ID-Valid mnist", "train"), ("OOD-Test mnist-test", "t10k")]:
        [file] = raw.rglob(f"{part}-images*")
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        digits = np.frombuffer(content, np.uint8, offset=16).reshape(-1, 28, 28)
        for card in by_title[title].cards:
            np.testing.assert_array_equal(pixels_of(card.picture), digits[int(card.id)])


def test_the_classes_of_pacs_agree_with_scikit_learn():
    summary = summarize(RESULTS, RESULTS.launches("table1")[-1], View())
    [[grid]] = class_section(summary, everything=False).grids.values()
    frame = analysis.predictions("table1", RESULTS.root).query("algorithm == 'ERM'")
    names = sorted(set(frame.label))

    def recalls(split):
        seeds = frame[frame.split == split].groupby("seed")
        return pd.DataFrame([100 * recall_score(e.label, e.prediction, average=None) for _, e in seeds], columns=names)

    valid, test, sketches = recalls("id_valid"), recalls("ood_test"), frame.query("split == 'ood_test'")
    confusion = confusion_matrix(sketches.label, sketches.prediction, normalize="true") * (1 - np.eye(7))
    assert [name for name, _ in grid.rows] == list((test - valid).mean().sort_values().index)
    for name, entries in grid.rows:
        others = confusion[names.index(name)]
        assert [entry.text for entry in entries[:5]] == [
            str((sketches.label == name).sum() // 3),
            *(f"{each[name].mean():.1f} ± {each[name].std():.1f}" for each in (valid, test, test - valid)),
            f"{names[others.argmax()]} ({others.max():.1%})",
        ]


@pytest.mark.parametrize("beside", ["its trained runs", "its files", "nothing", "nothing, and without ids"])
def test_imported_predictions_have_their_rows_errors_and_classes(study, tmp_path, beside):
    folder, trained = study
    results = Results(tmp_path / "results")
    if beside == "its trained runs":
        shutil.copytree(trained.root, results.root)
    frame = analysis.predictions(results=trained.root, probabilities=True)
    frame.drop(columns=["id"] * ("without ids" in beside)).sample(frac=1, random_state=0).to_csv(
        tmp_path / "p.csv", index=False
    )
    import_predictions(tmp_path / "p.csv", "outside", results)
    columns = ["seed", "split", "label", "prediction", *["id"] * ("without ids" not in beside)]
    found = analysis.predictions("outside", results.root)
    assert sorted(found[columns].itertuples(index=False)) == sorted(frame[columns].itertuples(index=False))

    [(_, [ours]), *_] = errors_of(trained).environments
    [(_, [theirs]), *_] = errors_of(
        results, "outside", folder / "images" if beside == "its files" else None
    ).environments
    assert theirs.cards[0][1:4] == ours.cards[0][1:4]
    assert ([card[:5] for card in theirs.cards] == [card[:5] for card in ours.cards]) != ("without ids" in beside)
    assert {bool(card.picture) for card in theirs.cards} == {"nothing" not in beside}
    classes = [class_section(summarize(each, each.launches()[-1], View()), False) for each in (trained, results)]
    assert classes[0] == classes[1]


@pytest.mark.parametrize(
    "overrides", [[], ["oracle_fraction=0.2"], ["algorithms={DFR: {}}", "valid_fraction=0.6"]], ids=str
)
def test_pictures_are_what_the_run_saw_even_after_its_files_traded_names(study, tmp_path, monkeypatch, overrides):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "first"))
    images, sweep = shutil.copytree(study[0] / "images", tmp_path / "images"), (study[0] / "sweep.yaml").read_text()
    results, _ = train(tmp_path, sweep, *overrides)
    for folder in images.glob("*/*"):
        paths = sorted(folder.iterdir())
        for path, content in zip(paths, [path.read_bytes() for path in paths[1:] + paths[:1]], strict=True):
            path.write_bytes(content)
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "second"))
    train(tmp_path, sweep, *overrides)
    cards = [card for _, [found] in errors_of(results).environments for card in found.cards]
    assert {card.id[0] for card in cards} == set("abc")
    for card in cards:
        np.testing.assert_array_equal(pixels_of(card.picture), Image.open(study[0] / "images" / card.id))
