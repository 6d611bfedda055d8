import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from metaprox import InputError
from metaprox.reports import Contest, Setting, report, results


def test_every_run_has_a_row_whatever_became_of_it(write_sweep):
    stages = [{"validation": 4.0}, {"scores": "diverged"}, {"step": 10}, None, {}]
    sweep = write_sweep([({"train.tasks": n}, stage) for n, stage in enumerate(stages)])
    (sweep / "m4/results.json").write_text("{")
    found = results(sweep)
    assert list(found.run) == ["m0", "m1", "m2", "m3", "m4"]
    assert list(found.status) == ["finished", "diverged", "missing", "missing", "damaged"]
    assert list(found["train.tasks"]) == [0, 1, 2, 3, 4]
    assert (found.problem[1], found.diverged_at[1]) == ("diverged at step 21", 21)
    assert "results.json is damaged" in found.problem[4]
    assert found.test_mean.dtype == float
    assert list(found.test_mean.notna()) == [True, False, False, False, False]
    (scored,) = found[found.latest & (found.status == "finished")].itertuples()
    assert (scored.validation_mean, scored.test_mean, scored.shots) == (4, 2, 5)
    assert list(scored.scores) == [1, 2, 3]


def test_each_test_of_the_final_step_has_a_row_with_its_own_keys(write_run):
    folder = write_run("run", eval={"shots": 5})
    test = json.loads((folder / "evaluations/test.json").read_text())
    for name, changes in {"one": {"shots": 1, "eval": {"shots": 1}}, "stale": {"step": 9}}.items():
        (folder / f"evaluations/{name}.json").write_text(json.dumps(test | changes))
    found = results(folder)[["run", "shots", "eval.shots", "latest"]]
    assert found.to_numpy().tolist() == [["run", 1, 1, False], ["run", 5, 5, True]]


def test_seeds_share_their_training_across_folders(write_run, tmp_path):
    folders = write_run("a"), write_run("b"), write_run("c", data={"shots": 1})
    config = json.loads((file := folders[1] / "config.json").read_text())
    file.write_text(json.dumps(config | {"seed": 1}))
    found = results(*folders)
    assert list(found.groupby("training", sort=False).seed.agg(list)) == [[0, 1], [0]]
    assert list(results(tmp_path).training) == list(found.training)


def test_a_damaged_sweep_spoils_no_other_run_and_a_damaged_run_has_no_report(
    write_run, write_sweep, tmp_path
):
    (write_sweep([({"seed": 0}, {})]) / "sweep.json").write_text("{")
    (write_run("torn") / "run.json").write_text("{")
    found = results(tmp_path)
    statuses = dict(zip(found.run, found.status, strict=True))
    assert statuses == {"sweep": "damaged", "sweep/m0": "finished", "torn": "damaged"}
    assert "3 runs: 1 finished, 0 diverged, 2 missing." in report(tmp_path).summary
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        report(tmp_path / "torn")


def test_settings_are_scored_and_ranked_from_the_table_despite_its_gaps(write_run):
    steady = Setting(results(write_run("a", (2, 3, 4), validation=2.0)))
    shaky = Setting(results(write_run("b"), write_run("c", "diverged")))
    assert (shaky.score.mean, shaky.validation, shaky.mean("test_ece")) == (2, 1, None)
    assert steady.less(shaky).mean == 1
    assert Contest([shaky, steady]).winner is steady


def test_the_manual_lists_every_column(write_run):
    manual = (Path(__file__).parents[2] / "docs/reports.md").read_text(encoding="utf-8")
    section = manual.partition("## The table of results")[2].partition("\n## ")[0]
    columns = {name for name in results(write_run("run")) if "." not in name}
    assert columns <= set(re.findall(r"`(\w+)`", section))


def test_what_a_run_imports_needs_no_pandas():
    code = "import sys; from metaprox.reports import plots, scores; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
