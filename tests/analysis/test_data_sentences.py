"""What a caption says of splits and batches."""

from annotated import annotated_sweep, spurious
from support import TINY, flat, train
from table_support import table

from shiftsweep.sweeps.config.search_space import label


def test_the_caption_names_official_splits_and_each_column_s_sampler(tmp_path):
    results, _ = train(tmp_path, annotated_sweep(tmp_path, **spurious((200, 60, 60))) + "  GroupDRO: {}\n")
    text = flat(table(results, "--notes"))
    assert "official splits give ID-Train, ID-Valid, OOD-Test for Mine." in text
    assert (
        "alike (pooled) for ERM; equally from each group (group_balanced) for ERM (group_balanced), GroupDRO." in text
    )


def test_the_caption_names_validation_environments_and_drawn_ones(tmp_path):
    text = flat(table(train(tmp_path, TINY, "valid_envs=[60]", "envs_per_step=2")[0], "--notes"))
    assert "OOD-Valid is 60 for RotatedDigits." in text
    assert "each training environment of a step, which has 2 at random (per_environment)." in text
    assert "official" not in text


def test_a_note_says_when_only_a_part_of_the_test_data_is_scored(tmp_path):
    text = flat(table(train(tmp_path, TINY, "oracle_fraction=0.25")[0], "--notes"))
    assert "OOD-Test is 75% of each test environment for RotatedDigits." in text
    official = annotated_sweep(tmp_path, **spurious((200, 60, 60)))
    text = flat(table(train(tmp_path, official, "oracle_fraction=0.2")[0], "--notes"))
    assert "OOD-Test is 80% of the official test examples for Mine." in text


def test_an_empty_list_has_a_label():
    assert [label(value) for value in ([], ["a", "b"])] == ["[]", "a+b"]
