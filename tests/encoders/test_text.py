"""Long texts, prompts and limits, against short texts that need none of them."""

import hashlib
import json

import numpy as np
import pytest

from metaprox.encoders import load_encoder
from metaprox.encoders.cache import ArrayCache
from metaprox.encoders.loading import open_with_recipe
from metaprox.errors import InputError

LETTERS = list(np.random.default_rng(0).choice(list("abcdefghij"), 200))
SETTINGS = "config_sentence_transformers.json"


def text(start, end):
    return " ".join(LETTERS[start:end])


def write(model, file, content):
    (model / file).parent.mkdir(exist_ok=True)
    (model / file).write_text(json.dumps(content))


@pytest.fixture
def short(model):
    """With a limit of 22 tokens, of which two are special."""
    write(model, "sentence_bert_config.json", {"max_seq_length": 22})
    return model


@pytest.mark.parametrize("prompt", ["", "x y "])
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_a_long_text_is_the_mean_of_its_windows_by_their_tokens(short, prompt, pooling):
    write(short, "1_Pooling/config.json", {"pooling_mode": pooling})
    room = 20 - len(prompt.split())
    windows = [text(0, room), text(room, 2 * room), text(2 * room, 45)]
    parts = load_encoder(short).embed([prompt + window for window in windows])
    mean = np.array([room, room, 45 - 2 * room]) @ parts
    write(short, "modules.json", [{"type": "x.Normalize"}])
    write(short, SETTINGS, {"prompts": {"own": prompt}, "default_prompt_name": "own"})
    vector = load_encoder(short).embed(["a", text(0, 45), "b"])[1]
    np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-5)


@pytest.mark.parametrize("longest", [5, 200])
def test_blocks_to_be_tuned_start_from_all_of_a_text_whatever_the_longest_in_training(
    short, longest
):
    encoder, texts = load_encoder(short), [text(0, n) for n in (2, 5, 6, 20, 21, 61, 200)]
    shape = encoder.common_shape(encoder.stream([text(0, longest)], stop_before=1), 1)
    assert shape == (min(longest, 20) + 3, 8)
    states = [encoder.fitted(x, 1, shape) for x in encoder.stream(texts, stop_before=1)]
    vectors = encoder.finish(encoder.split(1)[1], np.stack(states))
    np.testing.assert_allclose(vectors, encoder.embed(texts), atol=1e-5)


def test_an_absurd_length_costs_only_its_own_vector(model):
    refused, vector = load_encoder(model).stream(["a" * 1_000_001, "a"])
    assert "the limit is 1,000,000" in str(refused)
    assert vector.shape == (8,)


@pytest.mark.parametrize(
    ("folder", "file", "content", "prompt"),
    [
        ("e5-small-v2", SETTINGS, {}, "query: "),
        ("multilingual-e5-base", SETTINGS, {"prompts": {"query": ""}}, "query: "),
        ("x--e5-large/snapshots/0a", SETTINGS, {}, "query: "),
        ("e5-small/bge5-small", SETTINGS, {}, ""),
        ("mine", "README.md", 'Each input text should start with "query: " or', "query: "),
        ("mine", SETTINGS, {"prompts": {"query": "q: ", "document": "d: "}}, ""),
        ("mine", SETTINGS, {"prompts": {"query": "q: ", "Classification": "c: "}}, "c: "),
        ("e5-base", SETTINGS, {"prompts": {"a": "b: "}, "default_prompt_name": "a"}, "b: "),
    ],
)
def test_a_model_gets_the_prompt_that_its_files_or_makers_name(
    model, tmp_path, folder, file, content, prompt
):
    expected = load_encoder(model).embed([prompt + "a b", "a b"])[0]
    (model / file).write_text(content if file == "README.md" else json.dumps(content))
    (tmp_path / folder).parent.mkdir(parents=True, exist_ok=True)
    encoder = load_encoder(model.rename(tmp_path / folder))
    np.testing.assert_allclose(encoder.embed(["a b"])[0], expected, atol=1e-5)


def test_a_prompt_is_left_out_of_the_mean_if_the_model_says_so(model):
    encoder = load_encoder(model)
    states, last = next(encoder.stream(["x y a b"], stop_before=1))[None, :-1], encoder.split(1)[1]
    expected = last[0].apply(last[0].weights, states, np.ones(states.shape[:2]))[:, 3:].mean(1)
    write(model, SETTINGS, {"prompts": {"own": "x y "}, "default_prompt_name": "own"})
    write(model, "1_Pooling/config.json", {"pooling_mode": "mean", "include_prompt": False})
    np.testing.assert_allclose(load_encoder(model).embed(["a b"]), expected, atol=1e-5)


def test_a_default_prompt_that_is_missing_is_named(model):
    write(model, SETTINGS, {"default_prompt_name": "own"})
    with pytest.raises(InputError, match="lacks its default prompt, 'own'"):
        load_encoder(model)


def test_the_limit_may_be_saved_with_the_tokenizer(short):
    expected = load_encoder(short).embed([text(0, 45)])
    write(short, "sentence_bert_config.json", {})
    write(short, "tokenizer_config.json", {"model_max_length": 22})
    np.testing.assert_array_equal(load_encoder(short).embed([text(0, 45)]), expected)


@pytest.mark.parametrize(
    ("files", "words", "length", "served"),
    [
        ({}, 20, 3, True),
        ({}, 21, 3, False),
        ({"modules.json": [{"type": "x.Normalize"}]}, 5, 1, True),
        ({"modules.json": [{"type": "x.Normalize"}]}, 5, 3, False),
        ({"1_Pooling/config.json": {"pooling_mode": "cls"}}, 5, 3, False),
        ({SETTINGS: {"prompts": {"classification": "x "}}}, 5, 3, False),
    ],
)
def test_version_1_of_the_cache_is_served_only_where_it_must_be_right(
    short, files, words, length, served
):
    for file, content in files.items():
        write(short, file, content)
    encoder, stored = load_encoder(short), length * np.eye(8, dtype=np.float32)[0]
    key = hashlib.sha256(text(0, words).encode()).digest()
    ArrayCache(f"{encoder.revision}-0", version=1).put({key: stored})
    assert np.array_equal(encoder.embed([text(0, words)])[0], stored) == served


def test_fingerprints_differ_between_recipes_only_where_vectors_do(short):
    now, first = load_encoder(short), open_with_recipe(str(short), None, {})
    assert now.fingerprint([text(0, 20)]) == first.fingerprint([text(0, 20)])
    assert now.fingerprint([text(0, 21)]) != first.fingerprint([text(0, 21)])
