import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from metaprox.cli.main import main
from metaprox.configs.presets import default_config
from metaprox.evaluation import estimate_over_seeds
from metaprox.reports import report

EPISODES = np.random.default_rng(0).uniform(0.5, 0.8, 40)


@pytest.fixture
def run(write_run):
    """Writes a run of 5-way Omniglot with a whole config, which `keys` change; `None` drops one."""

    def write(name, method="maml", scores=EPISODES, *, seed=0, keys=None, **results):
        usual = {"dataset": "omniglot", "metric": "accuracy", "ways": 5, "validation": 0.5}
        usual |= {"baselines": {"pixels": {"mean": 0.4, "ci95": 0.01}}, "method": method}
        folder = write_run(f"all/{name}", scores, **usual | results)
        config = default_config("omniglot", "maml").to_dict() | {"seed": seed}
        usual = {"data.name": "omniglot", "learner.name": method, "train.steps": 20}
        for key, value in (usual | (keys or {})).items():
            section, name = key.split(".")
            config[section][name] = value
            if value is None:
                del config[section][name]
        card = {"kind": "images", "fingerprint": "abc", "input_shape": [1], "outputs": 5}
        identity = {"format_version": 1, "data": card | {"categorical": True}}
        (folder / "run.json").write_text(json.dumps(identity))
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return write


@pytest.fixture
def table(tmp_path):
    def read(**options):
        return pd.read_csv(report(tmp_path / "all", **options).folder / "table.csv")

    return read


def add_test(folder, name, scores, **changes):
    test = json.loads((folder / "evaluations/test.json").read_text())
    test |= {"scores": list(scores), "episodes": len(scores), "mean": np.mean(scores)} | changes
    (folder / f"evaluations/{name}.json").write_text(json.dumps(test))


def test_each_cell_is_tuned_on_validation_whatever_its_test(run, table):
    for rate, validation, gain in [(0.1, 0.4, 0.2), (0.2, 0.6, 0.0), (0.3, 0.5, 0.1)]:
        keys = {"train.learning_rate": rate}
        run(f"deep/er/{rate}", scores=EPISODES + gain, validation=validation, keys=keys)
    run("other", "reptile", EPISODES + 0.15, validation=0.55)
    found = table()
    assert list(found.method) == ["maml", "reptile"]
    assert (found.setting[0], found.tried[0]) == ("train.learning_rate=0.2", 3)
    assert list(found.reference) == ["maml", "maml"]
    assert list(found.difference) == pytest.approx([0, 0.15])
    assert list(table(reference="reptile").difference) == pytest.approx([-0.15, 0])


def test_seeds_in_separate_folders_are_pooled_once(run, table, tmp_path):
    scores = EPISODES + np.random.default_rng(1).normal(0, 0.03, (3, 40))
    unimportant = [{}, {"model.dtype": None}, {"data.path": "/moved", "train.devices": 2}]
    for seed, keys in enumerate(unimportant):
        folder = run(f"{seed}", scores=scores[seed], seed=seed, keys=keys)
    shutil.copytree(folder, tmp_path / "all/copy")
    (tmp_path / "all/loop").symlink_to(tmp_path / "all")
    table()
    (cell,) = table().itertuples()
    assert (cell.seeds, cell.tried) == (3, 1)
    assert cell.test_ci95 == pytest.approx(estimate_over_seeds(scores).ci95)
    assert cell.seed_sd == pytest.approx(scores.mean(axis=1).std(ddof=1))


def test_runs_of_other_code_are_not_seeds(run, table):
    for seed in range(2):
        code = run(f"{seed}", seed=seed) / "code"
        code.mkdir()
        (code / "model.py").write_text(f"WIDTH = {seed}")
    assert table()[["seeds", "tried"]].to_numpy().tolist() == [[1, 2]]


@pytest.mark.parametrize("record", [{"code": {"learner": "edited"}}, {"extended_from": [10]}])
def test_an_edited_package_or_an_extended_run_is_no_further_seed(run, table, record):
    for seed, extra in enumerate([{}, {}, record]):
        file = run(f"{seed}", seed=seed, validation=1 - seed / 10) / "run.json"
        file.write_text(
            json.dumps(json.loads(file.read_text()) | {"code": {"learner": "first"}} | extra)
        )
    assert table()[["seeds", "tried"]].to_numpy().tolist() == [[2, 2]]


def test_what_differs_besides_the_method_is_named(run, table, tmp_path, capsys):
    changes = {"model.widths": [9, 9], "train.optimizer": "sgd", "train.tasks": 12}
    runs = run("a"), run("b", "reptile", keys=changes | {"data.path": "/moved"}, adaptation_steps=8)
    assert main(["compare", *map(str, runs)]) == 0
    made = report(tmp_path / "all")
    for printed in (capsys.readouterr().out, made.summary):
        words = " ".join(printed.split())
        assert "also differ in network, optimiser, budget, as listed" in words
        assert (
            "network model.widths (40, 40) (9, 9) optimiser train.optimizer adam sgd "
            "budget adaptation steps 1 8 budget train.tasks 4 12"
        ) in words
        assert "moved" not in words
    for form in ("html", "md", "tex"):
        assert "(9, 9)" in (made.folder / f"report.{form}").read_text()
    assert set(table().also_differ_in) == {"network, optimiser, budget"}


def test_methods_that_differ_in_nothing_else_get_no_caution(run, tmp_path):
    run("a", keys={"learner.cap": 2.0})
    run("b", "reptile", seed=1)
    summary = report(tmp_path / "all").summary
    assert "differ in" not in summary
    assert "besides the method" not in summary


@pytest.mark.parametrize("seeds", [(0, 1, 2), (7,)])
def test_a_difference_counts_seeds_whether_or_not_they_have_partners(run, table, seeds):
    gains = np.array([0.01, 0.02, 0.06])
    for seed in seeds:
        run(f"a{seed}", seed=seed, validation=0.9)
    for seed, gain in enumerate(gains):
        run(f"b{seed}", "reptile", EPISODES + gain, seed=seed)
    expected = scipy.stats.t.ppf(0.975, 2) * scipy.stats.sem(gains)
    assert table().difference_ci95[1] == pytest.approx(expected)


def test_every_final_test_fills_a_column_and_near_duplicates_do_not(run, table):
    folder = run("a")
    add_test(folder, "one", EPISODES - 0.1, shots=1)
    add_test(folder, "quick", [1.0, 0.9])
    add_test(folder, "stale", EPISODES, shots=3, step=10)
    add_test(folder, "on", EPISODES, dataset="cifar_fs", trained_on="omniglot")
    add_test(folder, "within", EPISODES, episode_options={"within_alphabet": True, "min_ways": 2})
    add_test(folder, "together", EPISODES, protocol="transductive")
    found = table()
    assert list(found.column) == [
        "omniglot, 5-way 1-shot",
        "omniglot, 5-way 5-shot",
        "omniglot, 5-way 5-shot, 10 queries, transductive",
        "omniglot, 5-way 5-shot, min_ways=2, within_alphabet",
        "omniglot → cifar_fs, 5-way 5-shot",
    ]
    assert set(found.episodes) == {40}


def test_other_episodes_are_never_paired(run, table, tmp_path):
    run("a", validation=0.9)
    add_test(run("b", "reptile", eval_seed=1), "same", EPISODES + 0.1, eval_seed=0)
    run("c", "anil", eval_seed=2)
    run("d", "anil", data_fingerprint="xyz")
    found = table()
    assert list(found.difference[:3]) == pytest.approx([np.nan, 0, 0.1], nan_ok=True)
    assert found.column[3] == "omniglot (data xyz), 5-way 5-shot"
    text = (tmp_path / "all/report/report.md").read_text()
    assert "not paired" in text
    assert "tested on other episodes (40 of 10 queries, eval.seed=2)" in text


def test_warm_starts_mixtures_and_chosen_keys_have_their_own_rows(run, table):
    for seed in range(2):
        keys = {"train.init_from": str(run(f"pre{seed}", seed=seed))}
        run(f"warm{seed}", "prox_head", seed=seed, keys=keys, warm_start={"method": "maml"})
    run("mixed", mixed_with=["cifar_fs"])
    run("tanh", keys={"model.activation": "tanh"})
    found = table(by="model.activation")
    assert dict(zip(found.method, found.seeds, strict=True)) == {
        "maml (model.activation=relu)": 2,
        "maml (model.activation=tanh)": 1,
        "maml with cifar_fs (model.activation=relu)": 1,
        "prox_head from maml (model.activation=relu)": 2,
    }


def test_runs_without_a_score_are_said_and_count_against_their_setting(run, table, tmp_path):
    fast = {"train.learning_rate": 9.0}
    run("steady")
    run("lucky", validation=0.9, keys=fast)
    run("unlucky", scores="diverged", seed=1, keys=fast)
    run("slow", seed=1, step=10)
    (run("broken") / "results.json").write_text("{")
    assert table().validation_mean[0] == 0.5
    summary = report(tmp_path / "all").summary
    for said in ("Diverged: unlucky.", "Not finished: slow.", "broken/results.json is damaged"):
        assert said in summary
    assert "1 of its 2 seeds did not finish" in summary


def test_accuracy_is_in_percent_and_names_stay_text(run, tmp_path, capsys):
    name, scores = r"=<b>|\input{x}_", [0.69 - 0.00165, 0.69 + 0.00165]
    folders = run("a", scores=scores), run("b", name, [0.1, 0.1])
    assert main(["compare", *map(str, folders)]) == 0
    assert "69.0 ± 2.1" in capsys.readouterr().out
    made = report(tmp_path / "all")
    page, markdown, latex = (
        (made.folder / f"report.{e}").read_text() for e in ("html", "md", "tex")
    )
    assert all("69.0 ± 2.1" in text for text in (made.summary, page))
    assert "**69.0 ± 2.1**" in markdown
    assert r"\textbf{69.0 $\pm$ 2.1}" in latex
    assert not any("<b>" in text for text in (page, markdown, latex))
    assert r"\input" not in latex
    assert pd.read_csv(made.folder / "table.csv").method[0] == f"'{name}"


def test_a_wide_table_is_set_in_parts(run, tmp_path):
    folder = run("a")
    for shots in range(10, 16):
        add_test(folder, f"{shots}", EPISODES, shots=shots)
    latex = (report(tmp_path / "all").folder / "report.tex").read_text()
    assert latex.count(r"\begin{tabular}") == latex.count("maml &") > 1
    assert latex.count("-shot") == 7


def test_a_sweep_over_methods_gets_the_table(write_sweep):
    members = [({"learner.name": name}, {"method": name}) for name in ("maml", "reptile")]
    assert "Paired differences" in report(write_sweep(members)).summary


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["empty"], "holds none"),
        (["all", "--reference=mamml"], "Did you mean maml?"),
        (["all", "--by=model.activaton"], "Did you mean model.activation?"),
    ],
)
def test_a_mistake_exits_2_and_writes_nothing(run, tmp_path, capsys, arguments, message):
    run("a")
    (tmp_path / "empty").mkdir()
    assert main(["report", str(tmp_path / arguments[0]), *arguments[1:]]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("report"))
