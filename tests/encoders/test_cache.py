import shutil

import numpy as np
import pytest

from metaprox.encoders import load_encoder
from metaprox.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(40, 9, 12, 3), dtype=np.uint8)


@pytest.fixture
def encoder(tiny_encoders, monkeypatch):
    encoder = load_encoder(tiny_encoders / "vit")
    compute, encoder.computed = encoder._compute, []

    def counting(read, stop_before):
        encoder.computed += read
        return compute(read, stop_before)

    monkeypatch.setattr(encoder, "_compute", counting)
    return encoder


def test_an_interrupted_job_resumes(encoder):
    stream = encoder.stream(encoder.listed(PIXELS))
    for _ in range(20):
        next(stream)
    stream.close()
    resumed = encoder.embed(PIXELS)
    assert len(encoder.computed) == len(PIXELS)
    np.testing.assert_array_equal(resumed, encoder.embed(PIXELS, cache=False))


def test_files_are_known_by_content_and_not_by_name(encoder, tiny_encoders, tmp_path):
    vectors = encoder.embed(tiny_encoders / "images")
    for vector, name in zip(vectors, ["tall.png", "wide.png"], strict=True):
        shutil.copy(tiny_encoders / "images" / name, tmp_path / "same.png")
        np.testing.assert_array_equal(encoder.embed(tmp_path / "same.png"), [vector])
    assert len(encoder.computed) == 2


def test_equal_bytes_in_another_shape_are_another_image(encoder):
    first, second = encoder.embed(PIXELS[:1]), encoder.embed(PIXELS[:1].reshape(1, 12, 9, 3))
    assert not np.allclose(first, second)


def test_encoders_do_not_share_vectors(encoder, tiny_encoders):
    other = load_encoder(tiny_encoders / "dinov2")
    assert not np.allclose(encoder.embed(PIXELS[:1]), other.embed(PIXELS[:1]))


def test_an_unreadable_image_costs_only_its_own_vector(encoder, tmp_path):
    (tmp_path / "broken.jpg").write_text("not a photo")
    inputs = [PIXELS[0], tmp_path / "broken.jpg", np.zeros((1, 200), np.uint8), PIXELS[1]]
    first, broken, thin, last = encoder.stream(encoder.listed(inputs))
    np.testing.assert_array_equal([first, last], encoder.embed(PIXELS[:2], cache=False))
    assert "broken.jpg is damaged" in str(broken)
    assert "100 times as long" in str(thin)
    with pytest.raises(InputError, match=r"broken\.jpg"):
        encoder.embed(inputs)


def test_a_damaged_cache_is_started_again(encoder, tmp_path):
    vectors = encoder.embed(PIXELS[:1])
    (file,) = (tmp_path / "cache").rglob("*.sqlite")
    file.write_bytes(b"damage" * 1000)
    for _ in range(2):
        np.testing.assert_array_equal(encoder.embed(PIXELS[:1]), vectors)
    assert len(encoder.computed) == 2


def test_an_unwritable_cache_is_done_without(encoder, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file where the folder should be")
    np.testing.assert_array_equal(encoder.embed(PIXELS), encoder.embed(PIXELS, cache=False))
    assert caplog.text.count("the cache") == 1


def test_a_damaged_vector_is_computed_again(encoder, tmp_path):
    (vector,) = encoder.embed(PIXELS[:1])
    (file,) = (tmp_path / "cache").rglob("*.sqlite")
    stored = file.read_bytes()
    assert vector[:2].tobytes() in stored
    file.write_bytes(stored.replace(vector[:2].tobytes(), bytes(8)))
    np.testing.assert_array_equal(encoder.embed(PIXELS[:1]), [vector])
