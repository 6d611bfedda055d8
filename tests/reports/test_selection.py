import json

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from metaprox import InputError
from metaprox.reports import report
from metaprox.reports.choosing import sweep_contests
from metaprox.reports.frame import read_results
from metaprox.reports.plots import band
from metaprox.reports.sweep_tables import Section

DIVERGED = {"scores": "diverged"}


@pytest.fixture
def choose(write_sweep):
    return lambda members, by=(): sweep_contests(read_results(write_sweep(members)), by)


@pytest.mark.parametrize(("metric", "rate"), [("mse", 2), ("accuracy", 3)])
def test_the_winner_has_the_best_mean_on_validation_whatever_its_test(choose, metric, rate):
    # Rate 1 has the best single seed by either metric, and the best test score by its own.
    validations = {1: (0.1, 0.9), 2: (0.4, 0.4), 3: (0.6, 0.6)}
    test = {1: float(metric == "accuracy"), 2: 0.5, 3: 0.5}
    (contest,) = choose(
        [
            (
                {"rate": r, "seed": seed},
                {"validation": v, "metric": metric, "scores": [test[r]] * 2},
            )
            for r, seeds in validations.items()
            for seed, v in enumerate(seeds)
        ]
    )
    assert contest.winner.values == {"rate": rate}


def test_seeds_never_count_as_more_episodes(choose):
    episodes = np.random.default_rng(0).uniform(0, 1, 40)
    (contest,) = choose([({"seed": seed}, {"scores": episodes + seed}) for seed in range(3)])
    one_seed = scipy.stats.t.ppf(0.975, 39) * scipy.stats.sem(episodes)
    score, table = Section(contest).score, Section(contest).test
    assert score.ci95 == pytest.approx(one_seed)
    assert score.mean == pytest.approx(episodes.mean() + 1)
    cells = dict(zip(table.header, table.rows[0], strict=True))
    assert (cells["SD over seeds"], cells["seeds"]) == ("1.0", "3")


def test_a_setting_with_a_diverged_seed_wins_only_if_all_have_one(choose, tmp_path):
    lucky = [({"rate": 9, "seed": 0}, {"validation": 0.1}), ({"rate": 9, "seed": 1}, DIVERGED)]
    (alone,) = choose(lucky)
    assert "1 of its 2 seeds diverged" in Section(alone).warnings[0]
    (contest,) = choose([*lucky, ({"rate": 1, "seed": 0}, {"validation": 5.0})])
    assert contest.winner.values == {"rate": 1}


@pytest.mark.parametrize(
    ("values", "best", "edges"),
    [
        ([10.0, 0.1, 1.0], 0.1, {"key": "smallest"}),
        ([10.0, 0.1, 1.0], 10.0, {"key": "largest"}),
        ([10.0, 0.1, 1.0], 1.0, {}),
        ([0.0, 1.0], 0.0, {}),
        ([None, 1, 2], None, {}),
        ([False, True], True, {}),
        (["relu", "tanh"], "tanh", {}),
        ([[8], [8, 8]], [8], {}),
        ([3], 3, {}),
    ],
)
def test_a_winner_at_the_edge_of_numbers_is_flagged(choose, values, best, edges):
    (contest,) = choose([({"key": v}, {"validation": float(v != best)}) for v in values])
    assert contest.winner.values == {"key": best}
    assert contest.edges == edges


def test_settings_tested_on_other_episodes_do_not_compete(choose):
    found = choose(
        [
            ({"data.shots": shots, "rate": rate}, {"shots": shots, "validation": abs(rate - shots)})
            for shots in (1, 2)
            for rate in (1, 2, 3)
        ]
        + [({"data.shots": 2, "rate": 4}, DIVERGED), ({"data.shots": 9, "rate": 1}, None)]
    )
    assert [c.winner and c.winner.values["rate"] for c in found] == [1, 2, None]
    assert [len(c.settings) for c in found] == [3, 4, 1]
    assert [c.edges for c in found] == [{"rate": "smallest"}, {}, {}]


def test_each_value_of_a_key_can_have_its_own_winner(write_sweep):
    scores = {("a", 1): 1.0, ("a", 2): 2.0, ("b", 1): 4.0, ("b", 2): 3.0}
    sweep = write_sweep(
        [({"name": n, "rate": r}, {"validation": v}) for (n, r), v in scores.items()]
    )
    members = pd.read_csv(report(sweep, by=["name"]).folder / "members.csv")
    winners = members[members.winner][["name", "rate"]].to_dict("records")
    assert winners == [{"name": "a", "rate": 1}, {"name": "b", "rate": 2}]
    with pytest.raises(InputError, match=r"Cannot choose by size.*name, rate"):
        report(sweep, by=["size"])


def test_seeds_tested_by_other_protocols_are_not_averaged(write_sweep):
    with pytest.raises(InputError, match="support against transductive"):
        report(write_sweep([({"seed": 0}, {}), ({"seed": 1}, {"protocol": "transductive"})]))


def test_the_heat_map_shows_the_best_of_the_other_keys_and_the_gaps(choose):
    gaps = {(2, 30): DIVERGED, (2, 20): None}
    (contest,) = choose(
        [
            ({"a": a, "b": b, "c": c}, gaps.get((a, b), {"validation": a + b + c}))
            for a in (2, 1)
            for b in (30, 10, 20)
            for c in (0.5, 0.25)
        ]
    )
    found = Section(contest).heat_map
    assert (found["across"], found["down"], found["hidden"]) == ("b", "a", ["c"])
    assert {row: [cell["text"] for cell in cells] for row, cells in found["rows"].items()} == {
        "1": ["11.25", "21.25", "31.25"],
        "2": ["12.25", "missing", "diverged"],
    }
    assert [cell["winner"] for cell in found["rows"]["1"]] == [True, False, False]


def test_a_band_spans_the_seeds_at_each_step():
    found = band([[(1, 1.0), (2, 5.0)], [(1, 3.0)]])
    np.testing.assert_array_equal(found, [[1, 2], [2, 5], [1, 5], [3, 5]])


def test_several_targets_are_ranked_by_their_standardised_error(write_sweep):
    members = [({"rate": rate}, {"validation": mean}) for rate, mean in ((1, 5.0), (2, 9.0))]
    folder = write_sweep(members)
    for name, standardised in (("m1", 0.4), ("m0", 0.8)):
        details = json.loads((file := folder / name / "evaluations/test.json").read_text())
        details["validation"]["standardised"] = standardised
        file.write_text(json.dumps(details))
        # Until both have it, as when one is from an older release, the plain error decides.
        assert f"chosen on validation: rate={1 + (name == 'm0')}" in report(folder).summary
