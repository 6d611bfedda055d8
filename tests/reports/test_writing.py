import re
from html.parser import HTMLParser

import pandas as pd
import pytest

import metaprox
from metaprox.cli.main import main
from metaprox.reports import compare, markdown_table, report, results
from metaprox.reports.phrases import number

TEXTS = ("report.html", "report.md", "report.tex")


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_partial_sweep_counts_its_gaps_and_shows_test_for_the_winner_alone(write_sweep, capsys):
    sweep = write_sweep(
        [
            ({"rate": 0.1}, {"validation": 1.0, "scores": [7.125, 7.125]}),
            ({"rate": 0.2}, {"validation": 2.0, "scores": [3.875, 3.875]}),
            ({"rate": 0.3}, {"scores": "diverged"}),
            ({"rate": 0.4}, {"validation": 0.0, "step": 10}),
            ({"rate": 0.5}, None),
        ]
    )
    with (sweep / "m3/metrics.jsonl").open("a") as file:
        file.write('{"step": 30, "query_')
    assert main(["report", str(sweep)]) == 0
    page = Page(sweep / "report/report.html")
    written = [(sweep / "report" / name).read_text() for name in TEXTS[1:]]
    for text in (capsys.readouterr().out, page.text, *written):
        assert "5 members: 2 finished, 1 diverged, 2 missing." in text
        assert "rate=0.1 is at the edge of the grid" in text
        assert "Members are missing" in text
        assert "7.125" in text
        assert "3.875" not in text
    assert [address[:18] for address in page.addresses] == ["data:image/svg+xml"] * 4

    members, curves = (pd.read_csv(sweep / f"report/{name}.csv") for name in ("members", "curves"))
    assert list(members.status) == ["finished", "finished", "diverged", "missing", "missing"]
    assert list(members.rate[members.winner]) == [0.1]
    assert list(members.test_mean.dropna()) == [7.125, 3.875]
    validated = curves[curves.quantity == "validation_mse"]
    assert validated[["rate", "step", "value"]].to_numpy().tolist()[1] == [0.2, 20, 2.0]


def test_names_stay_text_in_every_format(write_sweep):
    name = r"=<b>a|b</b> & 5%_$x$ \input{y} [z](w)"
    sweep = write_sweep([({"key": name}, {"method": name}), ({"key": "plain"}, None)], "<i>")
    folder = report(sweep).folder
    page = Page(folder / "report.html")
    assert not page.tags & {"b", "i"}
    assert name in page.text
    markdown, latex = ((folder / file).read_text() for file in TEXTS[1:])
    assert r"| =\<b\>a\|b\</b\> \& 5%\_\$x\$ \\input{y} \[z\](w) |" in markdown
    assert r"\& 5\%\_\$x\$ \textbackslash{}input\{y\} {[}z{]}(w) & " in latex
    assert not re.search(r"<[bi]>|\\input", latex)
    assert pd.read_csv(folder / "members.csv").key[0] == f"'{name}"


def test_a_markdown_table_escapes_its_cells_unless_they_are_markup():
    header, rows = ["name", "n"], [["`a`<br>", 1]]
    assert markdown_table(header, rows) == "| name | n |\n| --- | --- |\n| \\`a\\`\\<br\\> | 1 |"
    assert markdown_table(header, rows, markup=True).endswith("| `a`<br> | 1 |")
    assert markdown_table(header, [["a", 1]], names=1).endswith("| :--  | --: |\n| a    |   1 |")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"metric": "accuracy", "ways": 5, "tasks": [0, 0, 1]}, "95% over tasks"),
        ({"scores": "diverged"}, "This run diverged at step 21."),
        ({"step": 10}, "This run has not finished."),
    ],
)
def test_a_single_run_at_any_stage(write_run, tmp_path, options, expected):
    run = write_run("run", **options)
    assert main(["report", str(run), f"--output={tmp_path / 'elsewhere'}"]) == 0
    page = Page(tmp_path / "elsewhere/report.html")
    assert expected in page.text
    assert "winner" not in page.text.partition("metaprox report")[2]
    assert page.addresses


def test_a_report_replaces_its_own_files_and_none_of_the_users(write_run, tmp_path, capsys):
    command = ["report", str(write_run("run")), f"--output={tmp_path}"]
    (tmp_path / "table.csv").write_text("mine")
    assert main(command) == 2
    assert "table.csv: metaprox has no record" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "table.csv"]
    assert (tmp_path / "table.csv").read_text() == "mine"
    (tmp_path / "table.csv").unlink()
    assert (main(command), main(command)) == (0, 0)


def test_a_sweep_that_has_not_started(write_sweep):
    folder = report(write_sweep([({"rate": 1}, None), ({"rate": 2}, None)])).folder
    assert "0 finished, 0 diverged, 2 missing" in Page(folder / "report.html").text
    assert list(pd.read_csv(folder / "curves.csv"))[-3:] == ["step", "quantity", "value"]


def test_one_key_to_choose_by_needs_no_list(write_sweep):
    sweep = write_sweep([({"rate": 1}, {}), ({"rate": 2}, {})])
    summary = report(sweep, by="rate").summary
    assert "(rate=1)" in summary
    assert "(rate=2)" in summary


def test_a_real_sweep(tmp_path, tiny):
    small = {"learner.inner_steps": 2, "learner.test_steps": 2, "eval.queries": 5}
    grid = {"learner.inner_learning_rate": [0.01, 0.02, 1e30]}
    outcomes = metaprox.sweep("sinusoid:reptile", tmp_path, grid, tiny | small)
    finished = {name: found for name, found in outcomes.items() if isinstance(found, dict)}
    best, other = sorted(finished, key=lambda name: finished[name]["validation"]["mean"])

    made = report(tmp_path)
    assert made.summary.startswith("3 members: 2 finished, 1 diverged, 0 missing.")
    members = pd.read_csv(made.folder / "members.csv")
    assert list(members.member[members.winner]) == [best]
    (cell,) = pd.read_csv(made.folder / "table.csv").itertuples()
    assert cell.test_ci95 == pytest.approx(finished[best]["ci95"])
    assert f"± {number(finished[best]['ci95'], 2)}" in made.summary
    found = results(tmp_path).set_index("run")
    assert list(found["learner.inner_learning_rate"]) == grid["learner.inner_learning_rate"]
    assert found.scores[best].mean() == pytest.approx(finished[best]["mean"])
    paired = compare(tmp_path / best, tmp_path / other)[1].paired
    assert paired.mean == pytest.approx(finished[other]["mean"] - finished[best]["mean"])


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.5, "0.5000"), (0, "0"), (999.99, "1000"), (123456, "123500"), (-2e-7, "-2.000e-07")],
)
def test_numbers_keep_four_digits(value, text):
    assert number(value) == text
