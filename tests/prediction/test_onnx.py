"""Each file is run by ONNX Runtime, in a process that cannot import JAX."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import metaprox
from metaprox.cli.main import main

pytest.importorskip("jax2onnx")
_WITHOUT_JAX = """
import sys
sys.modules["jax"] = sys.modules["metaprox"] = None
import pathlib, pickle, numpy as np, onnxruntime, tokenizers
session, answers = onnxruntime.InferenceSession("model.onnx"), []
for feed in pickle.loads(pathlib.Path("feeds").read_bytes()):
    texts = feed.pop("texts", None)
    for file in pathlib.Path().glob("model.onnx.tokenizer*.json"):
        tokenizer = tokenizers.Tokenizer.from_file(str(file))
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        encoded, end = tokenizer.encode_batch(texts), file.stem.partition("tokenizer")[2]
        feed["input_ids" + end] = np.array([x.ids for x in encoded])
        feed["attention_mask" + end] = np.array([x.attention_mask for x in encoded])
    answers.append(session.run(None, feed))
pathlib.Path("answers").write_bytes(pickle.dumps(answers))
"""
EPISODES = {"train.ways": 2, "train.shots": 1, "train.queries": 1, "eval.queries": 1}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answers(*feeds):
    Path("feeds").write_bytes(pickle.dumps(feeds))
    done = subprocess.run([sys.executable, "-c", _WITHOUT_JAX], capture_output=True, check=False)
    assert (done.returncode, b"unused" in done.stderr or b"not used" in done.stderr) == (0, False)
    return pickle.loads(Path("answers").read_bytes())


def chances(frame):
    return frame.filter(regex="(^|_)p_").to_numpy(float)


def photos(count, height, width, seed=0):
    """Smooth, so that a crop that is off by a pixel shows, and rounding does not."""
    coarse = np.random.default_rng(seed).integers(256, size=(count, 5, 5, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(x).resize((width, height)) for x in coarse])


def about():
    return json.loads(Path("model.onnx.json").read_text())


@pytest.mark.parametrize("names", [["dinov2", "siglip"], ["resnet18"]])
def test_a_photo_classifier_takes_raw_pixels_of_any_size(names, tiny_encoders):
    support = photos(6, 40, 50), ["cat", "cat", "dog", "dog", "owl", "owl"]
    classifier = metaprox.fit_classifier([tiny_encoders / x for x in names], support)
    classifier.save("kept")
    assert main(["export", "--workdir=kept", "--output=model.onnx"]) == 0
    batches = [support[0], photos(1, 301, 212, 1), photos(3, 9, 17, 2)]
    for pixels, found in zip(batches, answers(*({"pixels": x} for x in batches)), strict=True):
        expected = classifier.predict(pixels)
        assert_allclose(found[0], chances(expected), atol=5e-3)
        assert_allclose(found[1], expected.novelty, atol=5e-3)
    assert about()["classes"] == ["cat", "dog", "owl"]


@pytest.mark.parametrize(
    ("names", "labels", "options"),
    [
        (["bert"], list("aaaccceee"), {"finetune": True}),
        (["mpnet", "roberta"], [["a"], ["a", "c"], ["c"], ["e"], ["e", "a"], []], {}),
    ],
)
def test_a_text_classifier_reads_all_of_a_long_text(names, labels, options, tiny_encoders, texts):
    encoders = [tiny_encoders / name for name in names]
    classifier = metaprox.fit_classifier(encoders, (texts(labels), labels), **options)
    classifier.export("model.onnx")
    batches = [texts("a", 4, 1), [*texts("c", 9, 2), *texts(["ae"], 420, 3), " Fade \n"]]
    for asked, found in zip(batches, answers(*({"texts": x} for x in batches)), strict=True):
        expected = classifier.predict(asked)
        assert_allclose(found[0], chances(expected), atol=2e-4)
        assert found[2].tolist() == expected.none_of_these.tolist()


def test_the_tokenizer_adds_the_prompt(tiny_encoders, texts, tmp_path):
    model = shutil.copytree(tiny_encoders / "bert", tmp_path / "prompted")
    prompts = {"prompts": {"classification": "cafe "}}
    (model / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    classifier = metaprox.fit_classifier(model, (texts("aacc"), list("aacc")))
    classifier.export("model.onnx")
    asked = texts("ac", 200, 1) + texts("a", 7)
    assert_allclose(answers({"texts": asked})[0][0], chances(classifier.predict(asked)), atol=2e-4)


@pytest.mark.parametrize("method", ["stoch_lwta_ml", "prox_head", "on an encoder"])
def test_an_adapted_network_takes_raw_pixels(method, tiny, tiny_encoders):
    for index, photo in enumerate(photos(40, 20, 20)):
        for folder in ["data", *["support"] * (index < 8)]:
            Path(f"{folder}/{index // 4}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(photo).save(f"{folder}/{index // 4}/{index}.png")
    own = {"data.image_size": 8, "data.channels": 1 if method == "prox_head" else 3}
    if method == "on an encoder":
        method, own = "prox_head", {"model.encoder": str(tiny_encoders / "vit")}
        own["model.tuned_blocks"] = 1
    settings = tiny | EPISODES | own | {"data.path": "data"}
    metaprox.train(metaprox.load_config(f"images:{method},2w1s", settings), "run")
    assert main(["export", "--workdir=run", "--support=support", "--output=model.onnx"]) == 0
    adapted, pixels = metaprox.load_predictor("run").adapt("support"), photos(35, 31, 23, 1)
    (many,), (one,) = answers({"pixels": pixels}, {"pixels": pixels[-1:]})
    assert_allclose(many, expected := chances(adapted.predict(pixels)), atol=5e-3)
    assert_allclose(one, many[-1:], atol=1e-5)
    assert expected.std(0).min() > 1e-3


@pytest.mark.parametrize(
    ("method", "target"),
    [("learned_prior", "crop"), ("learned_prior", "size"), ("maml", "crop"), ("prox_head", "crop")],
)
def test_a_tables_file_holds_all_its_groups(method, target, tiny, capsys):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(22), 12)
    rows = pd.DataFrame({"site": [f"s{i}" for i in site], "dose": rng.uniform(0, 9, len(site))})
    rows["soil"] = rng.choice(["clay", "sand"], len(site))
    crop = 300 + 9 * rng.normal(size=22)[site] + 2 * rows.dose + rng.normal(size=len(site))
    rows[target] = crop if target == "crop" else np.where(crop > 309, "large", "small")
    rows[site < 20].to_csv("all.csv", index=False)
    rows[site >= 20][:15].to_csv("new.csv", index=False)
    settings = tiny | {"data.path": "all.csv", "data.task_column": "site"}
    settings |= {"data.target_columns": (target,)}
    if method == "learned_prior":
        del settings["model.widths"]
        settings = {k: x for k, x in settings.items() if not k.startswith("train.")}
        settings |= {"learner.members": ("linear", "network"), "learner.folds": 2}
        settings |= {"learner.fit_steps": 5}
    metaprox.train(metaprox.load_config(f"table:{method}", settings), "run")
    export = ["export", "--workdir=run", "--output=model.onnx", "--level=0.8"]
    assert main(export) == 2
    assert "--training_rows" in capsys.readouterr().err
    assert main([*export, "--support=new.csv"]) == 0
    assert about()["tasks"] == ["s20", "s21"]
    assert main([*export, "--support=new.csv", "--training_rows"]) == 0
    tasks, soils = about()["tasks"], ["clay", "sand", "peat", "clay", "sand"]
    asked = pd.DataFrame({"site": ["s3", "s20", "s21", "s17", "other"], "soil": soils})
    asked["dose"] = [1, 2.5, 8, np.nan, 4]
    feed = {"rows": np.float32([asked.dose, [0, 1, -1, 0, 1]]).T.copy()}
    feed["task"] = np.array([*map(tasks.index, asked.site[:4]), -1])
    expected = metaprox.load_predictor("run").predict("new.csv", asked, level=0.8)
    expected = chances(expected) if target == "size" else expected.filter(like="crop_")
    assert len(tasks) == 22
    assert_allclose(np.hstack(answers(feed)[0]), expected, rtol=1e-4, atol=2e-3)


def test_a_file_that_would_answer_otherwise_is_not_written(tiny_encoders, texts, monkeypatch):
    import jax2onnx

    def negated(function, *arguments, convert=jax2onnx.to_onnx, **options):
        return convert(lambda *x: (-function(*x)[0], *function(*x)[1:]), *arguments, **options)

    monkeypatch.setattr(jax2onnx, "to_onnx", negated)
    classifier = metaprox.fit_classifier(tiny_encoders / "bert", (texts("ac"), ["a", "c"]))
    with pytest.raises(metaprox.RunError, match="does not answer as this network does"):
        classifier.export("model.onnx")
    assert not list(Path().iterdir())
