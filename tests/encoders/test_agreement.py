"""Against the vectors that experiments/encoders/reference.py got from transformers on PyTorch."""

import json

import numpy as np
import pytest

from metaprox.encoders import clip, load_encoder
from metaprox.encoders.files import find_model
from metaprox.encoders.loading import open_with_recipe

TINY = "dinov2 vit resnet resnet.basic bert roberta xlm-roberta mpnet distilbert".split()  # noqa: SIM905
FORMATS = ["clip", "siglip", "resnet18", "vit_tiny_patch16_224", "vit_small_patch14_dinov2"]
FORMATS += ["timm/resnet18.a1_in1k"]
PUBLISHED = ["facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"]


def inputs_of(encoder, folder, reference):
    """The last text is past every limit, where transformers cuts it."""
    return folder / "images" if encoder.reads == "images" else reference["texts"][:-1]


@pytest.mark.parametrize("name", TINY + PUBLISHED)
def test_vectors_agree_with_transformers(name, tiny_encoders, reference):
    encoder = load_encoder(tiny_encoders / name if name in TINY else name)
    vectors = encoder.embed(inputs_of(encoder, tiny_encoders, reference))
    np.testing.assert_allclose(vectors, reference["vectors"][name][:3], atol=1e-4, rtol=0)
    if encoder.reads == "text":
        cutting = open_with_recipe(encoder.name, encoder.revision, {})
        vectors = cutting.embed(reference["texts"][-1:])
        np.testing.assert_allclose(vectors, reference["vectors"][name][-1:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats_agree_with_their_own_libraries(name, tiny_encoders):
    reference = json.loads((tiny_encoders / "formats.json").read_bytes())
    encoder, wanted = (
        load_encoder(name if "/" in name else tiny_encoders / name),
        reference["vectors"][name],
    )
    np.testing.assert_allclose(encoder.embed(tiny_encoders / "images"), wanted["images"], atol=1e-4)
    if "captions" in wanted:
        found = clip.embed_captions(find_model(encoder.name, None), reference["captions"])
        np.testing.assert_allclose(found, wanted["captions"], atol=1e-4)


@pytest.mark.parametrize("name", ["dinov2", "resnet", "mpnet"])
def test_the_last_blocks_finish_what_the_others_began(name, tiny_encoders, reference):
    encoder = load_encoder(tiny_encoders / name)
    items = encoder.listed(inputs_of(encoder, tiny_encoders, reference))
    states = list(encoder.stream(items, stop_before=1))
    shape = encoder.common_shape(states, 1)
    fitted = np.stack([encoder.fitted(x, 1, shape) for x in states])
    vectors = encoder.finish(encoder.split(1)[1], fitted)
    np.testing.assert_allclose(vectors, reference["vectors"][name][:3], atol=1e-4, rtol=0)


def test_a_text_gets_the_same_vector_whatever_is_packed_beside_it(tiny_encoders):
    rng = np.random.default_rng(0)
    texts = ["a" + "".join(rng.choice(list("abcdef  "), rng.integers(60))) for _ in range(40)]
    encoder = load_encoder(tiny_encoders / "mpnet")
    alone = [encoder.embed([text], cache=False)[0] for text in texts]
    np.testing.assert_allclose(encoder.embed(texts, cache=False), alone, atol=1e-5)
