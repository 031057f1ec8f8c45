"""What the notes say of splits and batches."""

from annotated import annotated_sweep, spurious
from support import TINY, train
from table_support import notes_of, said

from shiftsweep.sweeps.config.search_space import label


def test_the_notes_name_official_splits_and_each_column_s_sampler(tmp_path):
    results, _ = train(tmp_path, annotated_sweep(tmp_path, **spurious((200, 60, 60))) + "  GroupDRO: {}\n")
    assert said(results, "official_splits") == {"splits": ("id_train", "id_valid", "ood_test"), "data": ["Mine"]}
    balanced = ["ERM (group_balanced)", "GroupDRO"]
    assert said(results, "samplers")["samplers"] == [("pooled", None, ["ERM"]), ("group_balanced", None, balanced)]


def test_the_notes_name_validation_environments_and_drawn_ones(tmp_path):
    results, _ = train(tmp_path, TINY, "valid_envs=[60]", "envs_per_step=2")
    assert said(results, "valid_envs") == {"envs": ("60",), "data": ["RotatedDigits"]}
    assert said(results, "samplers")["samplers"] == [("per_environment", 2, [])]
    assert "official_splits" not in {each.code for each in notes_of(results)}


def test_a_note_says_when_only_a_part_of_the_test_data_is_scored(tmp_path):
    results, _ = train(tmp_path, TINY, "oracle_fraction=0.25")
    assert said(results, "part_of_test") == {"share": 0.75, "official": False, "data": ["RotatedDigits"]}
    results, _ = train(tmp_path, annotated_sweep(tmp_path, **spurious((200, 60, 60))), "oracle_fraction=0.2")
    assert said(results, "part_of_test") == {"share": 0.8, "official": True, "data": ["Mine"]}


def test_an_empty_list_has_a_label():
    assert [label(value) for value in ([], ["a", "b"])] == ["[]", "a+b"]
