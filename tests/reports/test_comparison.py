import numpy as np
import pytest
import scipy.stats

from metaprox import InputError
from metaprox.cli.main import main
from metaprox.reports import compare, paired_difference


def test_the_difference_is_that_of_a_paired_t_test(write_run):
    random = np.random.default_rng(0)
    first = random.uniform(0, 10, 50)
    second = first - random.normal(0.1, 0.05, 50)
    _, entry = compare(write_run("a", first), write_run("b", second))
    low, high = scipy.stats.ttest_rel(second, first).confidence_interval()
    assert entry.paired.mean - entry.paired.ci95 == pytest.approx(low)
    assert entry.paired.mean + entry.paired.ci95 == pytest.approx(high)
    assert entry.score.ci95 > 5 * abs(entry.paired.mean)
    assert entry.verdict == "better"


@pytest.mark.parametrize(("metric", "verdict"), [("mse", "worse"), ("accuracy", "better")])
def test_the_verdict_follows_the_metric(write_run, metric, verdict):
    scores = {"a": [0.1, 0.2, 0.3], "b": [0.5, 0.61, 0.7], "c": [0.3, 0.2, 0.11]}
    entries = compare(*(write_run(name, own, metric=metric) for name, own in scores.items()))
    assert [entry.verdict for entry in entries] == ["unclear", verdict, "unclear"]


def test_many_episodes_of_few_tasks_do_not_settle_it(write_run, capsys):
    tasks, gains = np.repeat([0, 1, 2], 100), np.array([-1.0, 1.0, 3.0])
    runs = [write_run(f"r{k}", 5 + k * gains[tasks], tasks=tasks.tolist()) for k in (0, 1)]
    _, entry = compare(*runs)
    assert entry.paired.ci95 < entry.paired.mean
    assert entry.paired.ci95_over_tasks == pytest.approx(scipy.stats.t.ppf(0.975, 2) * 2 / 3**0.5)
    assert main(["compare", *map(str, runs)]) == 0
    assert "+1.000 ± 5.0 ± 0.19 unclear tasks" in " ".join(capsys.readouterr().out.split())


def test_a_gain_on_one_class_does_not_settle_it(write_run, capsys):
    classes = np.random.default_rng(0).random((500, 20)).argsort(axis=1)[:, :5]
    gain = (classes == 0).any(axis=1) * 0.2
    older = write_run("a", np.full(500, 0.5), metric="accuracy")
    newer = write_run("b", 0.5 + gain, metric="accuracy", classes=classes.tolist())
    _, entry = compare(older, newer)
    assert entry.paired.ci95 < entry.paired.mean < entry.paired.ci95_over_classes
    assert (entry.verdict, entry.rests_on) == ("unclear", "classes")
    assert main(["compare", str(older), str(newer)]) == 0
    assert "over classes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data_fingerprint": "xyz"}, "data fingerprint abc against xyz"),
        ({"shots": 1}, "shots 5 against 1"),
        ({"ways": 20}, "ways None against 20"),
        ({"queries": 1}, "queries 10 against 1"),
        ({"eval_seed": 1}, "eval.seed 0 against 1"),
        ({"scores": [1, 2]}, "eval.episodes 3 against 2"),
        ({"protocol": "transductive"}, "eval.protocol support against transductive"),
        ({"data": {"ordered": True}}, "data.ordered False against True"),
        ({"scores": "diverged"}, "diverged at step 21"),
        ({"step": 10}, "has not finished"),
        ({"format_version": 2}, "Upgrade metaprox"),
    ],
)
def test_refuses_runs_that_cannot_be_paired(write_run, change, message, capsys):
    runs = write_run("a"), write_run("b"), write_run("c", **change)
    assert main(["compare", *map(str, runs)]) == 2
    assert message in capsys.readouterr().err


def test_names_a_folder_that_is_no_whole_run(write_run, write_sweep, tmp_path):
    good, damaged, bare = write_run("a"), write_run("b"), write_run("c")
    (damaged / "results.json").write_text('{"mean": 0.')
    (bare / "evaluations/test.json").unlink()
    for folder, message in {
        tmp_path / "absent": "does not exist",
        tmp_path: "neither a run nor a sweep",
        write_sweep([({"seed": 0}, {})]): "is a sweep",
        damaged: "results.json is damaged",
        bare: "metaprox evaluate",
    }.items():
        with pytest.raises(InputError, match=message):
            compare(good, folder)


def test_a_paired_difference_cancels_what_seeds_share_only_if_they_are_the_same():
    episodes, seeds = np.random.default_rng(0).uniform(0, 9, 30), np.array([[0.0], [1.0], [2.0]])
    scores, reference = episodes + seeds + 0.5, episodes + seeds
    paired = paired_difference(scores, reference)
    assert (paired.mean, paired.ci95) == pytest.approx((0.5, 0), abs=1e-9)
    apart = paired_difference(scores, reference, same_seeds=False)
    assert (apart.mean, apart.ci95) == pytest.approx(
        (0.5, scipy.stats.t.ppf(0.975, 2) * (2 / 3) ** 0.5)
    )
    with pytest.raises(InputError, match="Cannot pair"):
        paired_difference(scores, reference[:1])
    with pytest.raises(InputError, match="Cannot pair"):
        paired_difference(scores, reference[:, :1], same_seeds=False)
