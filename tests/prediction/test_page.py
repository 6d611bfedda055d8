"""The page of predictions in Chromium, opened as a file: from its controls back to `--support`."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import metaprox
from metaprox.cli.main import main
from metaprox.kinds.examples import TextReader

playwright = pytest.importorskip("playwright.sync_api")
HOSTILE = '=cmd("é, ☃")</script><img src=x onerror="document.title=1">\nfaded'


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Install Chromium to test the page.")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, problems = browser.new_context(offline=True).new_page(), []
    page.set_default_timeout(20_000)
    page.on("pageerror", problems.append)
    page.on("request", lambda x: x.url.startswith(("file:", "data:")) or problems.append(x.url))
    yield page
    assert not problems


def card(page, row):
    return page.locator(f'figure[data-row="{row}"]')


def saved(page, path="support.csv"):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    download.value.save_as(path)
    return path


def test_confirmed_and_corrected_texts_join_the_examples(page, tiny_encoders, texts):
    support = pd.DataFrame({"note": texts("aacc"), "topic": ["+a", "+a", "c", "c"]})
    asked = [*texts("ac", seed=1), HOSTILE, "face", support.note[0]]
    columns = {"text_column": "note", "label_column": "topic"}
    classifier = metaprox.fit_classifier(tiny_encoders / "bert", support, **columns)
    guesses = classifier.predict(asked, page="page.html").prediction
    page.goto(Path("page.html").resolve().as_uri())
    assert page.get_by_role("button", name="Save").is_disabled()
    page.get_by_label("A new class").fill("<odd>")
    page.get_by_role("button", name="Add").click()
    card(page, 0).first.get_by_label("Confirmed").check()
    card(page, 2).last.get_by_label("Label").select_option("<odd>")
    card(page, 4).last.get_by_label("Label").select_option("c")
    for _ in range(2):
        card(page, 3).last.get_by_label("Confirmed").click()
    assert card(page, 2).first.get_by_label("Label").input_value() == "<odd>"
    assert (page.locator("#tally").inner_text(), page.title()) == ("3 confirmed", "5 predictions")
    written = pd.read_csv(saved(page))
    assert not written.stack().str.match("[=+]").any()
    found = TextReader(**columns).read("support.csv", labelled=True)
    assert found.items == [*support.note[1:], asked[0], HOSTILE, support.note[0]]
    assert found.labels == ["+a", "c", "c", guesses[0], "<odd>", "c"]


@pytest.mark.parametrize("column_each", [False, True])
def test_several_labels_are_saved_as_they_were_given(column_each, page, tiny_encoders, texts):
    labels = [["a"], ["a", "c"], ["c"], []]
    marks = {"a": [1, 1, 0, 0], "c": [0, 1, 1, 0]} if column_each else {"label": labels}
    support = pd.DataFrame({"text": texts(labels)} | marks)
    metaprox.fit_classifier(tiny_encoders / "bert", support).predict(["ab", "cd"], page="page.html")
    page.goto(Path("page.html").resolve().as_uri())
    card(page, 0).last.get_by_label("Label").select_option(["a", "c"])
    card(page, 1).last.get_by_label("Label").select_option([])
    assert list(pd.read_csv(saved(page))) == list(support)
    found = TextReader(several_labels=True).read("support.csv", labelled=True)
    assert list(map(list, found.label_sets)) == [*labels, ["a", "c"], []]


def test_photos_are_found_from_wherever_the_file_is_saved(page, tiny_encoders, capsys):
    pixels = np.random.default_rng(0).integers(256, size=(5, 9, 9, 3), dtype=np.uint8)
    Path("query").mkdir()
    with zipfile.ZipFile("known.zip", "w") as archive:
        for index, photo in enumerate(pixels):
            Image.fromarray(photo).save("query/new, é.png")
            if index < 4:
                archive.write("query/new, é.png", f"{'xy'[index % 2]}/{index}.png")
    command = ["predict", f"--encoder={tiny_encoders / 'vit'}", "--query=query", "--output=o.csv"]
    assert main([*command, "--support=known.zip"]) == 0
    page.goto(Path("o.csv.html").resolve().as_uri())
    other = "x" if pd.read_csv("o.csv").prediction[0] == "y" else "y"
    card(page, 0).first.get_by_label("Label").select_option(other)
    assert main([*command, f"--support={saved(page, 'Downloads/support.csv')}"]) == 0
    assert "leaving out 5 examples" in capsys.readouterr().out
    assert pd.read_csv("o.csv").prediction[0] == other
