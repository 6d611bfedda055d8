import pytest

from metaprox.cli.arguments import parse_grid, parse_settings
from metaprox.cli.training import TRAIN
from metaprox.errors import InputError


def test_overrides_take_every_form_of_absl_flag():
    words = "--config.a=1=2 --config x --config.b -3 --noconfig.c --config.d --workdir=y"
    arguments = TRAIN.parse("train", words.split())
    assert arguments.overrides == {"a": "1=2", "b": "-3", "c": "False", "d": "True"}
    assert (arguments.flags.config, arguments.flags.workdir) == ("x", "y")


def test_a_flagfile_may_hold_overrides_and_later_flags_win(tmp_path):
    (tmp_path / "inner").write_text("# A comment\n--config.a=1\n--config.b=(8, 8)\n")
    (tmp_path / "outer").write_text(f"--config=x\n--flagfile={tmp_path}/inner\n--workdir=y\n")
    arguments = TRAIN.parse("train", ["--flagfile", f"{tmp_path}/outer", "--config.a=2"])
    assert (arguments.flags.config, arguments.overrides) == ("x", {"a": "2", "b": "(8, 8)"})
    with pytest.raises(InputError, match="Unable to open flagfile"):
        TRAIN.parse("train", [f"--flagfile={tmp_path}/absent"])


def test_a_grid_may_hold_spaces_and_tuples():
    grid = parse_grid(" config.seed = 0, 1 ; model.widths=(8,8),[16]; ")
    assert grid == {"seed": ["0", "1"], "model.widths": ["(8,8)", "[16]"]}


@pytest.mark.parametrize("text", ["seed", "seed=", "=1", "seed=0,,1", "seed=0;seed=1"])
def test_a_malformed_grid_is_refused(text):
    with pytest.raises(InputError, match="The grid must be"):
        parse_grid(text)


def test_settings_split_only_at_commas_before_a_key():
    settings = parse_settings("partition=a,b, time=90;gpus-per-node=1,mem=8G")
    assert settings == {"partition": "a,b", "time": 90, "gpus_per_node": 1, "mem": "8G"}


def test_settings_take_submitits_lists_mappings_and_booleans():
    text = "setup=module load cuda,setup=export A=1;srun_args=--cpu-bind=none -v,use_srun=False"
    assert parse_settings(f"{text},additional_parameters=switches=1") == {
        "setup": ["module load cuda", "export A=1"],
        "srun_args": ["--cpu-bind=none", "-v"],
        "use_srun": False,
        "additional_parameters": {"switches": 1},
    }
