"""Which encoder a classifier uses, how it is fine-tuned, and how it is saved."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from metaprox import InputError, fit_classifier, load_classifier, load_predictor
from metaprox.cli.main import main
from metaprox.encoders import load_encoder
from metaprox.prediction import classifier as module

LABELS = list("aaaaaacccccceeeeee")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def bert(tiny_encoders):
    return load_encoder(tiny_encoders / "bert")


@pytest.fixture(scope="module")
def tuned(bert, texts):
    return fit_classifier(bert, (texts(LABELS), LABELS), finetune=True)


def change(classifier):
    factors = classifier.encoder.factors
    products = (x @ factors[f"{path[:-1]}b"] for path, x in factors.items() if path.endswith("a"))
    return sum((x**2).sum() for x in products) ** 0.5


def test_without_an_encoder_the_examples_choose_the_default(tiny_encoders, texts, monkeypatch):
    tiny = {"text": str(tiny_encoders / "bert"), "images": str(tiny_encoders / "siglip")}
    monkeypatch.setattr(module, "DEFAULT_ENCODERS", tiny)
    pixels = np.random.default_rng(0).integers(256, size=(2, 9, 9, 3), dtype=np.uint8)
    for name, photo in zip("ac", pixels, strict=True):
        Path("photos", name).mkdir(parents=True)
        Image.fromarray(photo).save(f"photos/{name}/0.png")
    files, labels = ["photos/a/0.png", "photos/c/0.png"], ["a", "c"]
    pd.DataFrame({"file": files, "label": labels}).to_csv("photos.csv", index=False)
    table = pd.DataFrame({"Text": texts("ac"), "file": files, "label": labels})
    table.to_csv("texts.csv", index=False)
    for support in ("photos", "photos.csv", (pixels, labels), (files, labels)):
        assert fit_classifier(support=support).encoder.reads == "images"
    for support in ("texts.csv", table, (table.Text, labels)):
        assert fit_classifier(None, support).encoder.reads == "text"


def test_an_encoder_that_sees_only_noise_is_dropped_and_equals_are_joined(bert, texts, monkeypatch):
    labels = 3 * LABELS
    support, blind = (texts(labels, 130), labels), bert.changed({})
    blind.name, noise = "blind", np.random.default_rng(0)
    monkeypatch.setattr(blind, "stream", lambda items, **_: noise.normal(size=(len(items), 3)))
    classifier = fit_classifier([blind, bert], support)
    table = classifier.candidates.set_index("encoder")
    assert classifier.encoders == [bert]
    assert table.chosen.tolist() == [False, False, True]
    assert table.accuracy[bert.name] == classifier.accuracy.mean > table.accuracy["blind"]
    assert [line[0] for line in classifier.describe()[1:4]] == [" ", " ", "*"]
    twice = fit_classifier([bert, bert.changed({})], support)
    assert len(twice.encoders) == 2
    assert_allclose(twice.predict(["ace"]).p_a, classifier.predict(["ace"]).p_a, atol=1e-6)


def test_encoders_of_two_sorts_are_refused(tiny_encoders):
    with pytest.raises(InputError, match=r"bert reads text and .*vit reads images"):
        fit_classifier(f"{tiny_encoders / 'bert'}, {tiny_encoders / 'vit'}", (["a", "b"], [1, 2]))


@pytest.mark.parametrize(("name", "reads"), [("clip", True), ("siglip", True), ("vit", False)])
def test_class_names_count_for_photos_if_the_encoder_can_read(name, reads, tiny_encoders):
    pixels = np.random.default_rng(0).integers(256, size=(5, 9, 9, 3), dtype=np.uint8)
    support = pixels[:4], ["cab", "cab", "fed", "fed"]
    fits = (fit_classifier(tiny_encoders / name, support, class_names=x) for x in (True, False))
    named, plain = (fit.predict(pixels[4:]).p_cab[0] for fit in fits)
    assert (abs(named - plain) > 1e-6) == reads


def test_tuning_draws_classes_together_and_a_strong_pull_holds_it_back(tuned, bert, texts):
    def within_over_all(encoder):
        vectors = pd.DataFrame(encoder.embed(texts(LABELS)))
        return vectors.groupby(LABELS).var().sum(axis=1).mean() / vectors.var().sum()

    assert within_over_all(tuned.encoder) < 0.995 * within_over_all(bert)
    held = fit_classifier(bert, (texts(LABELS), LABELS), finetune=True, strength=1e4)
    assert change(held) < change(tuned) / 4
    assert not bert.factors


def test_after_tuning_random_labels_still_look_unlearnable(bert, texts, monkeypatch):
    """Left out of the head alone, an example would be recognised by the encoder that learned it."""
    monkeypatch.setattr(module.tuning, "RATE", 0.03)
    monkeypatch.setattr(module.tuning, "FEWEST_STEPS", 250)
    support = texts(["ace"] * 24, 12), ["1", "2"] * 12
    classifier = fit_classifier(bert, support, finetune=True, strength=0)
    naive = fit_classifier(classifier.encoder, support)
    assert classifier.accuracy.low < 0.5 < 0.85 < naive.accuracy.mean
    assert classifier.predict(texts(["ace"] * 50, 12, seed=1)).probability.mean() < 0.8


@pytest.mark.parametrize("name", ["dinov2", "resnet"])
def test_photos_are_tuned_too(name, tiny_encoders):
    pixels = np.random.default_rng(0).integers(90, size=(7, 9, 9, 3), dtype=np.uint8)
    pixels += np.eye(3, dtype=np.uint8)[[0, 0, 0, 1, 1, 1, 2], None, None] * 160
    classifier = fit_classifier(tiny_encoders / name, (pixels, list("aaabbbc")), finetune=True)
    assert change(classifier) > 0
    assert classifier.predict(pixels).prediction.tolist() == list("aaabbbc")


def test_what_cannot_be_checked_is_not_tuned(bert, texts, caplog):
    assert not fit_classifier(bert, (texts("ac"), ["a", "c"]), finetune=True).encoder.factors
    assert "not fine-tuned" in caplog.text


def test_a_saved_classifier_gives_the_same_answers(tuned, texts):
    asked = pd.DataFrame({"text": texts("ace", seed=1)})
    asked.to_csv("asked.csv", index=False)
    tuned.save("first")
    opened = load_classifier(Path("first").rename("moved"))
    pd.testing.assert_frame_equal(opened.predict(asked), tuned.predict(asked, output="old.csv"))
    assert (opened.describe(), opened.accuracy) == (tuned.describe(), tuned.accuracy)
    assert main(["predict", "--workdir=moved", "--query=asked.csv", "--output=new.csv"]) == 0
    assert Path("new.csv").read_bytes() == Path("old.csv").read_bytes()
    with pytest.raises(InputError, match="load_classifier"):
        load_predictor("moved")


def test_saving_spares_files_and_opening_names_what_is_wrong(bert, texts, capsys):
    pd.DataFrame({"text": texts("ac"), "label": ["a", "c"]}).to_csv("s.csv", index=False)
    asking = ["predict", "--query=s.csv", "--output=o.csv"]
    fitting = [*asking, f"--encoder={bert.name}", "--support=s.csv"]
    for folder, file in (("mine", "classifier.json"), ("run", "run.json")):
        Path(folder).mkdir()
        Path(folder, file).write_text("notes")
        assert main([*fitting, f"--save={folder}"]) == 2
        assert [x.read_text() for x in Path(folder).iterdir()] == ["notes"]
    assert main([*fitting, "--save=kept"]) == main([*fitting, "--save=kept"]) == 0
    assert main([*asking, "--workdir=kept", "--support=s.csv"]) == 2
    assert "has its examples" in capsys.readouterr().err
    about = json.loads((file := Path("kept/classifier.json")).read_text())
    file.write_text(json.dumps(about | {"format_version": 9}))
    with pytest.raises(InputError, match="Upgrade metaprox"):
        load_classifier("kept")
    file.write_text(json.dumps(about))
    Path("kept/classifier.npz").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"classifier\.npz is missing or damaged"):
        load_classifier("kept")
