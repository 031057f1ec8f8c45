"""Text: from a user's file through a Hugging Face encoder to scores and predictions."""

import importlib.util
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import StopsAfter, bits, jobs_of, plan, sweep_plan_of, train, weights
from tiny_models import TEXT_SWEEP, reviews, save_encoder, text_study, write_rows

from shiftsweep import analysis
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.sweeps.cluster.exchange import UploadBundle
from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.config.sweep_file import read_sweep
from shiftsweep.sweeps.planning.data_sources import DataSources
from shiftsweep.sweeps.planning.expansion import expand_sweep
from shiftsweep.sweeps.planning.sweep_plan import SweepPlan
from shiftsweep.trainables import load_model
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.models import hub
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.trial.attempt import attempt


def with_model(options, text=TEXT_SWEEP):
    return text.replace("name: ./encoder", f"name: ./encoder, {options}")


def with_columns(columns):
    return TEXT_SWEEP.replace("    test_envs", f"    columns: {columns}\n    test_envs")


def saved(results, record, name, part="ood_test/c"):
    return results.predictions(record["key"])[f"{part}/{name}"]


@pytest.fixture
def study(tmp_path):
    text_study(tmp_path)
    return tmp_path


@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_pairs_give_the_logits_of_transformers_on_one_unpadded_pair_at_a_time(tmp_path, pooling):
    from transformers import AutoModel, AutoTokenizer

    rows = [row | {"reply": other["text"]} for row, other in zip(reviews(), reviews()[::-1], strict=True)]
    text_study(tmp_path, rows)
    sweep = with_model(f"frozen: true, pooling: {pooling}", with_columns("{text: [text, reply]}"))
    results, [record] = train(tmp_path, sweep)
    encoder, tokenizer = (kind.from_pretrained(tmp_path / "encoder") for kind in (AutoModel, AutoTokenizer))
    weight, bias = weights(results, record["key"]).values()
    for row, logits in zip(saved(results, record, "ids"), saved(results, record, "logits"), strict=True):
        tokens = tokenizer(rows[row]["text"], rows[row]["reply"], truncation=True, max_length=24, return_tensors="pt")
        states = encoder(**tokens).last_hidden_state[0].detach()
        features = states[0] if pooling == "first" else states.mean(dim=0)
        np.testing.assert_allclose(logits, weight @ features + bias, atol=1e-5)


@pytest.mark.parametrize("options", ["dropout: 0", "frozen: true", "lora: 2", "trainable_blocks: 1"])
def test_a_trained_model_reads_texts_in_every_form_without_the_study_s_files(study, options):
    results, [record] = train(study, with_model(options))
    shutil.rmtree(study / "encoder")
    model, texts = (
        load_model(record["key"], results.root),
        [reviews()[row]["text"] for row in saved(results, record, "ids")],
    )
    frame = pd.DataFrame({"note": "x", "Text": texts})
    frame.to_csv(study / "new.csv")
    frame.to_json(study / "new.jsonl", orient="records", lines=True)
    (study / "new.txt").write_text("\r\n".join(texts) + "\r\n\r\n", "utf-8-sig")
    for source in (texts, frame, study / "new.csv", str(study / "new.jsonl"), study / "new.txt"):
        np.testing.assert_allclose(model.logits(source), saved(results, record, "logits"), atol=1e-5)
    np.testing.assert_allclose(model.logits(model.preprocess(texts)), model.logits(texts), atol=1e-6)
    assert len(model.predict("a good film")) == 1


def test_fine_tuning_learns_the_word_that_gives_the_label(study):
    _, [record] = train(study, TEXT_SWEEP, "max_steps=80", "eval_every=80", "batch_size=8")
    assert record["scores"]["ood_test"]["c"]["acc"] > 0.9


@pytest.mark.parametrize("options", ["dropout: 0.1", "lora: {rank: 2, dropout: 0.1}"])
def test_an_interrupted_run_ends_with_the_same_bits(tmp_path, options):
    outcomes, overrides = [], ("checkpoint_seconds=0", "average={use: ema}", "best=id_valid/nll")
    for folder in (tmp_path / "whole", tmp_path / "stopped"):
        text_study(folder)
        if outcomes:
            sweep_plan, [job] = jobs_of(folder, with_model(options), *overrides)
            attempt(job, StopsAfter(sweep_plan.results.root, 4))
        results, [record] = train(folder, with_model(options), *overrides)
        outcomes.append(bits(results, record["key"]))
    assert record["resumed_from"] > 0
    assert outcomes[0] == outcomes[1]


REFUSED = {"ARM": "on text", "FixMatch": "text"}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_trains_on_text_or_says_why_not(study, name):
    sweep = TEXT_SWEEP.replace("ERM", name).replace("lr: 1e-2", "lr: 1e-3")
    if name in REFUSED:
        with pytest.raises(InputError, match=REFUSED[name]):
            train(study, sweep)
    else:
        assert train(study, sweep)[1][0]["outcome"] == "step_limit"


@pytest.mark.parametrize("options", ["lora: 2", "frozen: true"])
def test_a_model_adapts_to_the_test_texts(study, options):
    sweep = with_model(options) + "  Adapted: {use: ERM, adapt: t3a}\n  Prior: {use: ERM, adapt: label_shift}\n"
    results, (plain, *adapted) = train(study, sweep)
    assert all(np.abs(saved(results, each, "logits") - saved(results, plain, "logits")).max() > 0 for each in adapted)


def test_the_launch_says_what_share_of_each_environment_is_truncated(study, caplog):
    jobs_of(study, with_model("max_length: 12"))
    # Two special tokens leave room for ten words.
    share = np.mean([len(row["text"].split()) > 10 for row in reviews() if row["environment"] == "b"])
    assert f"{share:.1%} of b" in caplog.text


def test_a_text_that_differs_only_in_case_and_spacing_is_never_on_both_sides(tmp_path):
    rows = reviews()
    rows.append(rows[2] | {"text": rows[2]["text"].upper().replace(" ", "  "), "environment": "a"})
    text_study(tmp_path, rows)
    results, [record] = train(tmp_path, TEXT_SWEEP)
    assert 2 in saved(results, record, "ids")
    assert all(120 not in saved(results, record, "ids", f"{split}/a") for split in ("id_train", "id_valid"))


def test_an_example_counts_in_each_of_its_overlapping_groups(tmp_path):
    random = np.random.default_rng(1)
    rows = [row | {"old": random.choice(["", "0.2", "0.5", "1"]), "tall": random.random() < 0.5} for row in reviews()]
    text_study(tmp_path, rows)
    sweep = with_model("frozen: true", with_columns("{groups: [old, tall]}")) + "  GroupDRO: {}\n"
    results, records = train(tmp_path, sweep, "best=id_valid/worst/acc")
    for record in records:
        tested = pd.DataFrame(rows).iloc[saved(results, record, "ids")]
        is_right = saved(results, record, "logits").argmax(axis=1) == saved(results, record, "labels")
        members = {"old": tested.old.isin(["0.5", "1"]), "tall": tested.tall}
        masks = {
            f"{label} × {name}": (tested.label == label) & members[name] for name in members for label in ("no", "yes")
        }
        found = {name: (each["n"], each["acc"]) for name, each in record["scores"]["ood_test/groups"].items()}
        assert found == {name: (mask.sum(), pytest.approx(is_right[mask].mean())) for name, mask in masks.items()}
    shown = " ".join(analysis.table(results=results.root, environments=True).scope.dropna())
    assert "tall" in shown and "weighted" not in shown.lower()


def test_the_key_follows_the_encoder_s_content_and_not_its_folder(study):
    [first] = plan(study, TEXT_SWEEP)
    shutil.copytree(study / "encoder", study / "moved")
    assert plan(study, TEXT_SWEEP.replace("./encoder", "moved"))[0].key == first.key
    save_encoder(study / "encoder", seed=1)
    assert plan(study, TEXT_SWEEP)[0].key != first.key


@pytest.mark.parametrize("name", ["./encoder", "someone/model"])
def test_a_cluster_plans_the_same_keys_from_what_is_uploaded(study, monkeypatch, name):
    monkeypatch.setattr(hub, "_look_up", lambda repository, revision: "a" * 40)
    # Hugging Face's own cache holds links.
    (study / "encoder" / "config.json").rename(study / "blob")
    (study / "encoder" / "config.json").symlink_to(study / "blob")
    here = sweep_plan_of(study, TEXT_SWEEP.replace("./encoder", name))
    UploadBundle(study / "bundle", "code").add_sweep(here, LaunchOptions(study / "sweep.yaml"))
    head = shutil.copytree(study / "bundle", study / "head")
    shutil.rmtree(study / "encoder")
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(head / "cache"))
    monkeypatch.setattr(hub, "_look_up", lambda repository, revision: "b" * 40)
    known = {typed: head / copy for typed, copy in json.loads((head / "paths.json").read_text()).items()}
    there = expand_sweep(read_sweep(head / "sweep" / "sweep.yaml", [], known))
    results = Results(head / "results")
    assert SweepPlan(there, DataSources(there, Folders.choose(), results), results).runs()[0].key == here.runs()[0].key


def test_defaults_suit_the_way_of_training_and_yield_to_the_file(study):
    plain = TEXT_SWEEP.replace(", lr: 1e-2", "")
    rates = [
        plan(study, with_model(each, plain))[0].spec.settings.lr for each in ("dropout: 0", "lora: 2", "frozen: true")
    ]
    assert rates == [2e-5, 3e-4, 1e-3]
    assert plan(study, TEXT_SWEEP)[0].spec.settings.lr == 1e-2


def test_a_model_that_needs_its_own_code_is_refused(study):
    config = study / "encoder" / "config.json"
    config.write_text(config.read_text().replace('"bert"', '"own", "auto_map": {"AutoConfig": "own.Config"}'))
    (study / "encoder" / "own.py").write_text(f"open({str(study / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="own code is never run"):
        jobs_of(study, TEXT_SWEEP)
    assert not (study / "ran").exists()


@pytest.mark.parametrize(("package", "extra"), [("transformers", "text"), ("peft", "lora")])
def test_a_missing_extra_gives_its_command(study, monkeypatch, package, extra):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: None if name == package else find(name, *more))
    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        plan(study, with_model("lora: 2"))


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        (TEXT_SWEEP.replace("{use: huggingface, name: ./encoder}", "mlp"), "cannot read text"),
        (TEXT_SWEEP.replace("lr: 1e-2", "augment: true"), "an example is text"),
        (TEXT_SWEEP.replace("max_steps: 6", "max_steps: 0"), "random head"),
        (with_model("max_length: 100"), "at most 24 tokens"),
        (with_model("trainable_blocks: 3"), "has 2 blocks"),
        (with_model("lora: {layers: q_lin}"), "no layer 'q_lin'.*query"),
        (with_model("lora: 2, frozen: true"), "both say what trains"),
        (with_columns("{text: txet}"), "did you mean 'text'"),
        (with_columns("{text: label}"), "both the text and the label"),
        (with_columns("{groups: [text]}"), "line 2.*true, false or a share"),
    ],
    ids=lambda value: value[:20] if "\n" not in value else "",
)
def test_mistakes_are_named_before_anything_trains(study, sweep, message):
    with pytest.raises(InputError, match=message):
        jobs_of(study, sweep)


def test_a_row_without_text_is_named(study):
    write_rows(study / "reviews.csv", [*reviews(), {"text": " ", "label": "no", "environment": "a"}])
    with pytest.raises(InputError, match="line 122: this row has no text"):
        plan(study, TEXT_SWEEP)
