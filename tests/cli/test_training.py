import shutil

import pytest
import submitit  # noqa: F401  It resets logging, which under capsys would close pytest's stderr.
from PIL import Image

from metaprox.cli.main import main
from tests.runs.small_runs import PRESET, contents, read, words

CURVE = {"eval.curve_episodes": 4}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "a run"
    assert main(words("train", folder, CURVE)) == 0
    return folder


def assert_refused(arguments, message, capsys):
    capsys.readouterr()
    assert main(arguments) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors


def test_train_fills_the_folder(trained):
    names = {"config.json", "metrics.jsonl", "results.json", "tensorboard", "checkpoints"}
    assert names <= {path.name for path in trained.iterdir()}
    for name in ("learning_curve", "adaptation", "fits", "reliability"):
        with Image.open(trained / "plots" / f"{name}.png") as plot:
            assert len(plot.convert("L").getcolors()) > 2
    details = read(trained, read(trained)["details"])
    assert len(details["adaptation_curve"]) == 1 + details["adaptation_steps"] == 4
    assert details["adaptation_curve"][-1]["mean"] == pytest.approx(sum(details["scores"][:4]) / 4)


def test_one_line_has_the_score_and_all_that_it_depends_on(trained, capsys):
    capsys.readouterr()
    assert main(words("train", trained, CURVE)) == 0
    results = read(trained)
    assert capsys.readouterr().out.splitlines()[0] == (
        f"mse {results['mean']:.4g} ± {results['ci95']:.2g} (95%; 20 test episodes, 10-shot, "
        "5 queries, 3 adaptation steps, support protocol; trained 10-shot for 6 steps; "
        f"checkpoint {results['checkpoint_step']}, best on validation)"
    )


def test_a_run_resumes_from_its_own_config(trained, tmp_path, capsys):
    resume = ["train", f"--workdir={shutil.copytree(trained, tmp_path / 'moved')}"]
    assert main([*resume, "--config.train.steps=8"]) == 0
    assert read(tmp_path / "moved")["step"] == 8
    assert_refused([*resume, "--config.seed=1"], "seed was 0 and is now 1", capsys)
    assert_refused([*resume, "--config.train.steps=-1"], "train.steps must be from 0", capsys)


def test_evaluate_takes_other_shots_and_protocols(trained, tmp_path, capsys):
    folder = shutil.copytree(trained, tmp_path / "moved")
    changes = ["--config.eval.shots", "5", "--config.eval.protocol=transductive"]
    assert (
        main(["evaluate", f"--workdir={folder}", *changes, "--config.eval.curve_episodes=0"]) == 0
    )
    line = capsys.readouterr().out
    assert "episodes, 5-shot" in line
    assert "transductive protocol; trained 10-shot" in line
    assert (read(folder)["shots"], read(folder)["protocol"]) == (5, "transductive")


def test_divergence_exits_with_1(tmp_path, capsys):
    assert main(words("train", tmp_path, {"learner.inner_learning_rate": 1e30})) == 1
    assert "metaprox: Training diverged at step 1:" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--config is missing"),
        ("--config=sinusiod", "Did you mean sinusoid?"),
        ("--config=sinusoid:mammal", "Did you mean maml?"),
        ("--config=absent.py", "absent.py does not exist"),
        ("--config=sinusoid --sede=1", "no flag --sede"),
        ("--config=sinusoid extra", "Unexpected argument 'extra'"),
        ("--config=sinusoid --config.train.step=1", "Did you mean train.steps?"),
        ("--config=sinusoid --config.train.steps=many", "must be a whole number"),
        ("--config=sinusoid --config.train.steps=-1", "train.steps must be from 0"),
        ("--config=sinusoid --config.eval.protocol=leaky", "eval.protocol must be one of"),
        ("--config=sinusoid --config.model.activation=step", "activation must be one of"),
        ("--config=sinusoid --config.model.name=conv4", "needs images"),
        ("--config=sinusoid --config.train.devices=99", "train.devices is 99"),
        ("--config=sinusoid:prox_head --config.eval.steps=3", "has no test solver"),
        ("--config=sinusoid:maml --config.learner.frozen=tail", "matches none"),
        ("--config=sinusoid:protonets", "cannot regress"),
        ("--config=table", "Set data.path"),
        ("--config=omniglot --config.data.path=absent", "absent"),
        ("--config=omniglot --config.data.path=truncated", "images_"),
        ("--config=images:9w1s --config.data.path=pictures", "classes"),
        ("--config=images:2w9s --config.data.path=pictures", "9 shots"),
        ("--config=sinusoid --process=0", "all of --coordinator"),
        ("--config=sinusoid --coordinator=127.0.0.1:1 --processes=2 --process=2", "must be below"),
        ("--config=sinusoid --coordinator=127.0.0.1 --processes=2 --process=0", "HOST:PORT"),
    ],
)
def test_bad_input_makes_no_folder(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "truncated").mkdir()
    for name in ("background", "evaluation"):
        (tmp_path / f"truncated/images_{name}.zip").write_bytes(b"PK\x03\x04")
    for label in range(12 * ("pictures" in flags)):
        (tmp_path / f"pictures/{label}").mkdir(parents=True)
        for shade in range(4):
            Image.new("L", (4, 4), 4 * label + shade).save(f"pictures/{label}/{shade}.png")
    assert main(["train", "--workdir=run", *flags.split()]) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("metaprox: ")) == ("", 1)
    assert message in errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"learner.prox_strength": 2}, "learner.prox_strength was 0.1 and is now 2.0"),
        ({"learner.name": "imaml", "train.queries": 1}, "learner.name was 'minibatch_prox'"),
        ({"train.steps": 4}, "can only be raised"),
    ],
)
def test_another_config_overwrites_nothing(changes, message, trained, capsys):
    before = contents(trained)
    assert_refused(words("train", trained, changes), message, capsys)
    assert contents(trained) == before


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.steps=9", "but not train.steps"),
        ("--config.eval.episode=9", "Did you mean eval.episodes?"),
        ("--config.eval.episodes=1", "at least 2"),
        ("--workdir=absent", "is not a run folder"),
    ],
)
def test_a_bad_evaluation_overwrites_nothing(flag, message, trained, capsys, monkeypatch):
    monkeypatch.chdir(trained)
    before = contents(trained)
    assert_refused(["evaluate", "--workdir=.", flag], message, capsys)
    assert contents(trained) == before


@pytest.mark.parametrize("name", ["config.json", "results.json", "run.json", "plots/mine.png"])
def test_somebody_elses_files_are_left_alone(name, tmp_path, capsys):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before = sorted(tmp_path.rglob("*")), contents(tmp_path)
    assert_refused(words("train", tmp_path), name.partition("/")[0], capsys)
    assert_refused(words("train", tmp_path / name), "as a folder", capsys)
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path)) == before


@pytest.mark.parametrize("workdir", [[], ["--workdir=sweep"]])
def test_a_dry_run_lists_the_members_and_makes_nothing(workdir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    grid = "--grid=seed=0,1;learner.name=maml,reptile"
    assert main(["sweep", f"--config={PRESET}", grid, "--dry_run", *workdir]) == 0
    assert capsys.readouterr().out == (
        "Program 1:\n  learner.name=maml,seed=0\n  learner.name=maml,seed=1\n"
        "Program 2:\n  learner.name=reptile,seed=0\n  learner.name=reptile,seed=1\n"
    )
    assert not list(tmp_path.iterdir())


def test_sweep_shows_validation_scores_and_fails_only_if_all_members_do(tmp_path, capsys):
    rate = "learner.inner_learning_rate"
    command = words("sweep", tmp_path, {"train.steps": 2}, without=[rate])
    assert main([*command, f"--grid={rate}=1e30"]) == 1
    assert main([*command, f"--grid={rate}=1e30,0.01"]) == 0
    results, output = read(tmp_path / f"{rate}=0.01"), capsys.readouterr().out
    assert f"{rate}=1e+30: Diverged at step 1." in output
    assert f"{rate}=0.01: validation mse {results['validation']['mean']:.4g}" in output
    assert f"{results['mean']:.4g}" not in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid=seed=0", "--workdir is missing"),
        ("--workdir=sweep", "Give --grid, or --methods"),
        ("--workdir=sweep --grid=seed", "The grid must be"),
        ("--workdir=sweep --grid=seed=0 --config.seed=1", "both in the grid"),
        ("--workdir=sweep --grid=seed=0 --members_per_job=2", "needs --slurm"),
        ("--workdir=sweep --grid=seed=0 --slurm=gpu", "must be KEY=VALUE"),
        ("--workdir=sweep --grid=seed=0 --slurm=time=5", "needs Slurm's sbatch"),
    ],
)
def test_a_bad_sweep_makes_no_folder(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_refused(["sweep", f"--config={PRESET}", *flags.split()], message, capsys)
    assert not list(tmp_path.iterdir())


def test_devices_on_a_cpu_are_made_from_its_cores(trained, command, tmp_path):
    done = command(*words("train", tmp_path, {"train.devices": 2}))
    assert done.returncode == 0, done.stderr
    assert read(tmp_path)["mean"] == pytest.approx(read(trained)["mean"], rel=1e-4)
    too_many = command(*words("train", tmp_path / "more", {"train.devices": 10_000}))
    assert too_many.returncode == 2
    assert "train.devices" in too_many.stderr
