import numpy as np
import pandas as pd
import pytest
import scipy.special

from metaprox import InputError, fit_classifier
from metaprox.cli.main import main
from metaprox.kinds.examples import TextReader
from metaprox.prediction.several_labels import LabelConfidence

SETS = [("bill",), ("bill", "ship"), ("ship",), ()]
TEXTS = ["one", "two", "three", "four"]


def read(tmp_path, **columns):
    pd.DataFrame({"text": TEXTS} | columns).to_csv(tmp_path / "table.csv", index=False)
    return TextReader(several_labels=True).read(tmp_path / "table.csv", labelled=True)


@pytest.mark.parametrize(
    "columns",
    [
        *(
            {"label": ["bill", f"bill{mark}ship", "ship", "[]"]}
            for mark in (", ", ";", " | ", "\n")
        ),
        {"label": ['["bill"]', '["ship", "bill"]', '["ship"]', "[]"]},
        {"label": SETS},
        {"label": list(map(np.array, SETS))},
        {"bill": [1, 1, 0, 0], "ship": ["no", "YES", "yes", "no"]},
        {"bill": ["x", "x", "", ""], "ship": [False, True, True, False]},
    ],
)
def test_every_way_of_writing_labels_reads_alike(columns, tmp_path):
    assert read(tmp_path, **columns).label_sets == SETS


def test_a_comma_within_one_class_does_not_part_it(tmp_path):
    labels = ["Paris, France", "Paris, Texas"] * 2
    found = read(tmp_path, label=labels)
    assert (found.labels, found.label_sets) == (labels, [])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": ["bill", "bill, Ship", "ship", "ship"]}, "one spelling"),
        ({"bill": [1, "", 0, 0], "ship": [0, 1, 1, 0]}, "row 3.*Other rows say no"),
        ({"a": [1, 0, 0, 1], "b": [0, 1, 1, 0], "c": [1, 0, "?", 0]}, "row 4, column 'c'"),
    ],
)
def test_what_is_ambiguous_is_refused(columns, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **columns)


def test_each_labels_chance_is_the_true_one():
    rng = np.random.default_rng(0)
    scores = rng.normal(0.2, 0.3, (6000, 3))
    truth = scipy.special.expit(scores * [6, 10, 4] - [2, 5, 3])
    marks = rng.random(truth.shape) < truth
    confidence = LabelConfidence(scores[:3000], marks[:3000])
    chances = confidence.probabilities(scores[3000:])
    assert abs(chances - truth[3000:]).mean() < 0.015
    assert confidence.label_sets(chances, 0.8)[marks[3000:]].mean() == pytest.approx(0.8, abs=0.03)
    right = ((chances > 0.5) == marks[3000:]).all(-1).mean()
    assert confidence.accuracy.mean == pytest.approx(right, abs=0.04)


def test_the_command_gives_and_scores_several_labels(tiny_encoders, texts, tmp_path, capsys):
    labels = [["a"], ["c"], ["e"], ["a", "c"], ["c", "e"]] * 12
    for name, seed in (("support", 0), ("query", 1)):
        rows = pd.DataFrame({"text": texts(labels, 120, seed), "label": map("; ".join, labels)})
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    files = [f"--{x}={tmp_path / x}.csv" for x in ("support", "query", "output")]
    assert main(["predict", f"--encoder={tiny_encoders / 'bert'}", *files]) == 0
    table = pd.read_csv(tmp_path / "output.csv")
    given = [sorted(x.split(" | ")) for x in table.prediction]
    right = np.mean([x == y for x, y in zip(given, labels, strict=True)])
    assert right > 0.6
    assert f"{right:.1%} have every label right" in capsys.readouterr().out
    assert table[["p_a", "p_c", "p_e"]].sum(axis=1).max() > 1.5
    with pytest.raises(InputError, match="one class for each example"):
        fit_classifier(tiny_encoders / "bert", rows).predict(["ace"], transductive=True)
