import json

import huggingface_hub.constants
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from metaprox.encoders import load_encoder
from metaprox.errors import InputError


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: edit(m / "config.json", model_type="gpt2"), "architecture 'gpt2'.*dinov2"),
        (lambda m: edit(m / "config.json", hidden_act="relu"), "hidden_act = 'relu'"),
        (lambda m: edit(m / "config.json", num_hidden_layers=3), "lacks 'encoder.layer.2"),
        (lambda m: (m / "config.json").unlink(), "has no config.json"),
        (lambda m: (m / "config.json").write_text("{"), "config.json is damaged"),
        (lambda m: (m / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda m: (m / "model.safetensors").write_text("cut"), "safetensors is damaged"),
        (lambda m: (m / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda m: (m / "modules.json").write_text('[{"type": "x.Dense"}]'), "by mean, Dense"),
    ],
)
def test_a_model_that_cannot_run_says_why(model, spoil, message):
    spoil(model)
    with pytest.raises(InputError, match=message):
        load_encoder(model).embed(["a"])


def test_a_folder_is_pinned_by_its_content(model, tiny_encoders):
    revision = load_encoder(tiny_encoders / "bert").revision
    assert load_encoder(f"{model}@{revision}").revision == revision
    edit(model / "config.json", layer_norm_eps=0.1)
    with pytest.raises(InputError, match="has changed"):
        load_encoder(model, revision=revision)


def test_half_precision_shards_with_a_task_prefix_load(model):
    expected = load_encoder(model).embed(["a b"])
    tensors = safetensors.numpy.load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    for shard, dtype in enumerate([np.float16, ml_dtypes.bfloat16]):
        part = {f"bert.{name}": tensors[name].astype(dtype) for name in list(tensors)[shard::2]}
        safetensors.numpy.save_file(part, model / f"model-{shard}-of-2.safetensors")
    np.testing.assert_allclose(load_encoder(model).embed(["a b"]), expected, atol=0.03)


def test_first_token_pooling_is_read_from_the_model(model):
    encoder = load_encoder(model)
    states = next(encoder.stream(["a b"], stop_before=1))[None, :-1]
    last = encoder.split(1)[1][0]
    expected = last.apply(last.weights, states, np.ones(states.shape[:2]))[:, 0]
    (model / "1_Pooling").mkdir()
    (model / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    np.testing.assert_allclose(load_encoder(model).embed(["a b"]), expected, atol=1e-5)


def test_without_a_network_only_a_downloaded_model_opens(tmp_path, monkeypatch):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    revision = load_encoder(name).revision
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert load_encoder(name).revision == revision
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="not on this machine, and cannot be downloaded"):
        load_encoder(name)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="neither a folder nor a name"):
        load_encoder(tmp_path / "absent")
