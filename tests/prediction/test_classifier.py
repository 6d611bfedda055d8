import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from metaprox import InputError, fit_classifier, load_config, train
from metaprox.cli.main import main
from metaprox.encoders import load_encoder
from metaprox.kinds.examples import spoken_names
from metaprox.prediction import classifier as module

COLOURS = {"<b>red": (220, 30, 30), "green": (30, 220, 30), "=blue": (30, 30, 220)}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def photo(colour, seed):
    noise = np.random.default_rng(seed).integers(-20, 20, (20, 24, 3))
    return (COLOURS[colour] + noise).astype(np.uint8)


@pytest.fixture(scope="module")
def encoder(tiny_encoders):
    return load_encoder(tiny_encoders / "vit")


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "query").mkdir()
    for index, (colour, count) in enumerate(zip(COLOURS, (6, 5, 1), strict=True)):
        (tmp_path / "support" / colour).mkdir(parents=True)
        for seed in range(count):
            Image.fromarray(photo(colour, seed)).save(f"support/{colour}/{seed}.png")
        Image.fromarray(photo(colour, 99)).save(f"query/{2 * index}.png")


def predict(encoder, *words):
    paths = ["--support=support", "--query=query", "--output=out.csv"]
    return main(["predict", f"--encoder={encoder}", *paths, *words])


def test_the_command_labels_photos_past_an_unreadable_one(encoder, folders, tmp_path, capsys):
    (tmp_path / "query/1.png").write_text("not a photo")
    Image.fromarray(photo("green", 7)).save("support/<b>red/stray.png")
    assert predict(encoder.name) == 0
    table, said = pd.read_csv("out.csv"), capsys.readouterr().out
    assert table.prediction.fillna("").tolist() == ["<b>red", "", "green", "'=blue"]
    assert table.error.notna().tolist() == [False, True, False, False]
    assert sorted(table.label_next.dropna()) == [1, 2, 3]
    assert "stray.png is <b>red, but looks like green" in said
    assert "Estimated accuracy" in said
    page = (tmp_path / "out.csv.html").read_text()
    assert "<b>red" not in page
    assert "&lt;b&gt;red" in page
    assert "1.png is damaged" in page
    assert page.count("data:image/jpeg") == 6


def test_a_query_is_answered_alone_unless_transductive(encoder, folders):
    classifier = fit_classifier(encoder, "support")
    queries = [photo(colour, seed) for seed in (50, 51) for colour in COLOURS]
    together, alone = classifier.predict(queries), classifier.predict(queries[4:5])
    assert alone.p_green[0] == pytest.approx(together.p_green[4], abs=1e-9)
    joint = classifier.predict(queries, transductive=True)
    assert (joint.protocol[0], together.protocol[0]) == ("transductive", "support")
    assert joint.prediction.tolist() == together.prediction.tolist() == [*COLOURS] * 2
    assert not np.allclose(joint.entropy, together.entropy, atol=0)


def test_the_page_puts_the_least_certain_first(encoder, folders, tmp_path):
    blend = (0.6 * photo("green", 0) + 0.4 * photo("<b>red", 0)).astype(np.uint8)
    queries = [photo("green", 0), blend, photo("green", 1)]
    classifier = fit_classifier(encoder, "support")
    classifier._judge.confidence._least_score = -np.inf
    table = classifier.predict(queries, page="page.html", label_next=0)
    page = (tmp_path / "page.html").read_text()
    assert set(table.prediction) == {"green"}
    assert sorted(table.file, key=page.index) == list(table.sort_values("probability").file)


def test_one_photo_a_class_is_enough(encoder):
    classifier = fit_classifier(encoder, ([photo(colour, 0) for colour in COLOURS], [*COLOURS]))
    assert classifier.accuracy is None
    table = classifier.predict([photo("green", 1)])
    assert (table.prediction[0], table.none_of_these[0]) == ("green", False)


def test_copies_and_the_order_of_examples_change_nothing(encoder):
    labels = [colour for colour in COLOURS for _ in range(3)]
    photos = [photo(colour, seed) for seed, colour in enumerate(labels)]
    queries = [photo(colour, 50) for colour in COLOURS]
    once = fit_classifier(encoder, (photos, labels))
    twice = fit_classifier(encoder, (2 * photos[::-1], 2 * labels[::-1]))
    assert (once.copies, twice.copies, twice.accuracy) == (0, 9, once.accuracy)
    pd.testing.assert_frame_equal(twice.predict(queries), once.predict(queries))


def test_a_turned_photo_is_a_copy(encoder):
    photos = list(np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8))
    turned = [np.rot90(pixels, k) for k in range(3) for pixels in photos]
    assert fit_classifier(encoder, (turned, [*"aabb"] * 3)).copies == 8


def test_copies_that_disagree_get_their_commonest_label():
    texts = ["please help"] * 6 + ["my invoice is wrong", "I forgot my password"]
    classifier = fit_classifier(MINILM, (texts, ["fees"] * 5 + ["login", "fees", "login"]))
    assert classifier.predict("please help").p_fees[0] > 0.9


def test_a_text_that_is_typed_again_counts_once():
    texts = ["my card is gone", "someone stole my wallet", "what do you charge?", "is it free?"]
    labels = ["lost_card", "lost_card", "fees", "fees"]
    again = fit_classifier(MINILM, (texts + [f"{x.upper()}!" for x in texts], 2 * labels))
    assert (again.copies, again.accuracy.examples) == (4, 4)
    assert not again.predict("I can't find my card").none_of_these[0]


def test_true_labels_among_the_queries_give_a_score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("support").write_text("text,label\nwill it rain,weather\nplay a song,music\n")
    rows = "is it sunny,Weather\nwill it snow,music\nplay jazz,music\nhello,\nbuy milk,shopping\n"
    Path("query").write_text(f"text,label\n{rows}")
    assert predict(MINILM) == 0
    said = capsys.readouterr().out
    assert "On the 3 queries with a true label: accuracy 66.7%, and 75.0% if" in said
    assert "music 50%, weather 100%" in said
    assert "Not scored: 1 of classes that it does not know, shopping" in said


def test_photos_in_class_folders_give_a_score(encoder, folders, capsys):
    shutil.copytree("support", "green/asked")
    Path("green/asked/green").rename("green/asked/Green")
    shutil.copytree("query", "green/asked/unsorted")
    assert predict(encoder.name, "--query=green/asked") == 0
    said = capsys.readouterr().out
    assert "On the 12 queries with a true label: accuracy 100.0%" in said
    assert "Not scored: 3 of classes that it does not know, unsorted" in said


@pytest.mark.parametrize("with_encoder", [True, False])
def test_a_run_answers_as_a_bare_encoder_does(encoder, folders, tiny, with_encoder):
    rng = np.random.default_rng(0)
    for index, colour in enumerate(rng.integers(40, 216, (12, 3))):
        Path(f"colours/{index}").mkdir(parents=True)
        for number, noise in enumerate(rng.integers(-40, 40, (5, 8, 8, 3))):
            Image.fromarray(np.uint8(colour + noise)).save(f"colours/{index}/{number}.png")
    network = {"model.encoder": encoder.name} if with_encoder else {"data.image_size": 8}
    train(
        load_config(
            "images:3w1s", tiny | network | {"data.path": "colours", "data.drop_copies": False}
        ),
        "run",
    )
    Path("query/1.png").write_text("not a photo")
    Image.fromarray(np.full((20, 24, 3), (250, 250, 0), np.uint8)).save("query/5.png")
    Image.fromarray(photo("=blue", 1)).save("support/=blue/1.png")
    assert (
        main(["predict", "--workdir=run", "--support=support", "--query=query", "--output=r.csv"])
        == 0
    )
    assert predict(encoder.name) == 0
    trained, bare = pd.read_csv("r.csv"), pd.read_csv("out.csv")
    assert list(trained) == list(bare)
    assert trained.prediction[:4].equals(bare.prediction[:4]) and trained.error.equals(bare.error)
    assert trained.novelty.idxmax() == 4 and trained.none_of_these[4]
    assert sorted(trained.label_next.dropna()) == [1, 2, 3, 4]
    assert "1.png is damaged" in Path("r.csv.html").read_text()


def test_the_users_own_file_is_not_replaced(encoder, folders, capsys):
    Path("out.csv").write_text("mine")
    assert predict(encoder.name) == 2
    assert "Will not replace out.csv" in capsys.readouterr().err
    assert Path("out.csv").read_text() == "mine"


def test_texts_keep_their_rows_and_names_count_as_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "support").write_text("Say;Intent\nhello;weather_forecast\nhi there;PlayMusic\n")
    (tmp_path / "query").write_text("id,say\n007,put on a song\n008,\n009,will it rain?\n")
    assert predict(MINILM, "--text_column=say", "--label_column=intent", "--nopage") == 0
    table = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert table[["id", "prediction", "error"]].to_numpy().tolist() == [
        ["007", "PlayMusic", ""],
        ["008", "", "The text is empty."],
        ["009", "weather_forecast", ""],
    ]
    assert not (tmp_path / "out.csv.html").exists()


def test_names_that_say_nothing_are_not_examples():
    names = ["7", "B", "class_1", "class_2", "lost_card", "TopUp"]
    assert spoken_names(names) == {4: "lost card", 5: "top up"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--workdir=run"], "does not go with --workdir"),
        (["--strength=1"], "only with --finetune"),
        (["--decimal=,"], "only with --workdir"),
        (["--level=90"], "between 0 and 1"),
        (["--support=support/green"], "no class folders"),
        (["--query=absent"], "absent does not exist"),
    ],
)
def test_a_mistake_writes_nothing(encoder, folders, tmp_path, capsys, words, message):
    assert predict(encoder.name, *words) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out*"))


def test_limits_and_hopeless_queries_are_refused(encoder, folders, tmp_path, monkeypatch):
    (tmp_path / "bad.png").write_text("not a photo")
    with pytest.raises(InputError, match="No query has an answer"):
        fit_classifier(encoder, "support").predict("bad.png")
    monkeypatch.setattr(module, "MAX_JOINT_ROWS", 12)
    assert fit_classifier(encoder, "support").accuracy
    monkeypatch.setattr(module, "MAX_JOINT_ROWS", 11)
    with pytest.raises(InputError, match="12 rows; the limit is 11"):
        fit_classifier(encoder, "support")
