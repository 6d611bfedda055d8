import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from metaprox.datasets import Preprocessing
from metaprox.datasets.images import decoding, files
from metaprox.datasets.images.examples import as_pictures
from metaprox.datasets.images.types import Picture
from metaprox.errors import InputError

RGB = Preprocessing(size=16, channels=3)
COLOUR = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
GREY = COLOUR[..., 0]


@pytest.fixture
def saved(tmp_path, read_images):
    def saved(image, name="image.png", preprocessing=RGB, **options):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / name, **options)
        return read_images(tmp_path / name, preprocessing)[0]

    return saved


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.tiff", "a.ppm", "a.webp", "ü 字.PNG"])
def test_lossless_formats_give_the_same_pixels(saved, name):
    np.testing.assert_array_equal(saved(COLOUR, name, lossless=True), COLOUR)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", GREY),
        ("a.gif", GREY),
        ("a.png", GREY.astype(np.uint16) * 257),
        ("a.pgm", GREY.astype(np.uint16) * 257),
        ("a.tif", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("a.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_every_depth_of_grey_gives_the_same_pixels(saved, name, pixels):
    np.testing.assert_array_equal(saved(pixels, name), np.stack([GREY] * 3, -1))


def test_floats_of_unknown_range_are_refused(saved):
    with pytest.raises(InputError, match=r"a\.tif.*0 to 1"):
        saved(GREY.astype(np.float32), "a.tif")


def test_palette_and_cmyk_keep_their_colours(saved):
    palette = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16))
    palette.putpalette(COLOUR.tobytes())
    np.testing.assert_array_equal(saved(palette), COLOUR)
    cmyk = Image.fromarray(COLOUR).convert("CMYK")
    np.testing.assert_array_equal(saved(cmyk, "a.tif"), COLOUR)
    np.testing.assert_allclose(saved(cmyk, "a.jpg", quality=100).astype(int), COLOUR, atol=3)


def test_transparency_is_white_whatever_colour_it_hides(saved):
    opaque = GREY > 127
    expected = np.where(opaque[..., None], COLOUR, 255)
    np.testing.assert_array_equal(saved(np.dstack([COLOUR, opaque * np.uint8(255)])), expected)
    assert (saved(Image.new("LA", (16, 16), (0, 0))) == 255).all()
    assert (saved(Image.new("P", (16, 16), 0), transparency=0) == 255).all()


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(saved, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.rot90(COLOUR, turns)
    np.testing.assert_array_equal(saved(stored, exif=exif), COLOUR)
    np.testing.assert_array_equal(saved(stored, "a.tif", exif=exif), COLOUR)
    photo = saved(stored, "a.jpg", exif=exif, quality=100, subsampling=0)
    np.testing.assert_allclose(photo.astype(int), COLOUR, atol=5)


def test_one_bit_images_are_anti_aliased_and_inverted(saved):
    one_line_in_four = np.tile(np.arange(64) % 4 > 0, (64, 1))
    image = saved(one_line_in_four, preprocessing=Preprocessing(size=16, channels=1, invert=True))
    np.testing.assert_allclose(image[:, 3:-3].astype(int), 255 / 4, atol=1)


def test_a_large_photo_is_close_to_its_full_decoding(saved, tmp_path):
    photo = Image.fromarray(COLOUR).resize((1200, 900))
    quick = saved(photo, "a.jpg")
    full = saved(Image.open(tmp_path / "a.jpg"), "a.bmp")
    np.testing.assert_allclose(quick.astype(int), full, atol=6)


@pytest.mark.parametrize("length", [0, 20, 400])
def test_a_truncated_image_is_named(tmp_path, encode, length, read_images):
    (tmp_path / "cut.png").write_bytes(encode(COLOUR)[:length])
    with pytest.raises(InputError, match=r"cut\.png"):
        read_images(tmp_path / "cut.png", RGB)


@pytest.mark.parametrize("side", [13_300, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side, read_images):
    (tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255\n".encode())
    with pytest.raises(InputError, match=r"huge\.pgm.*limit of"):
        read_images(tmp_path / "huge.pgm", RGB)


def test_too_large_a_file_is_refused(saved, monkeypatch):
    monkeypatch.setattr(files, "MAX_IMAGE_BYTES", 100)
    with pytest.raises(InputError, match="limit of 100 bytes"):
        saved(COLOUR)


@pytest.mark.parametrize("file_size", [0, 10**6])
def test_pictures_are_decoded_in_order_and_only_a_few_ahead(file_size):
    taken = []

    def pictures():
        for index in range(10**6):
            taken.append(index)
            yield Picture("picture", np.full((1, 1, 3), index % 256, np.uint8).view, file_size)

    images = decoding.decode_all(pictures(), Preprocessing(size=1, channels=3))
    assert [next(images)[0, 0, 0] for _ in range(200)] == list(range(200))
    assert len(taken) < 1000


def test_the_content_decides_the_format_not_the_name(tmp_path, read_images):
    stream = io.BytesIO()
    Image.fromarray(COLOUR).save(stream, "PNG")
    (tmp_path / "a.jpg").write_bytes(stream.getvalue())
    np.testing.assert_array_equal(read_images(tmp_path / "a.jpg", RGB)[0], COLOUR)


def test_a_photo_is_turned_upright_despite_a_malformed_tag(saved):
    # Two tags: the orientation 6, and an XResolution that is text where a fraction belongs.
    tags = struct.pack("<HHHII", 2, 0x112, 3, 1, 6) + struct.pack("<HHI4sI", 0x11A, 2, 3, b"72", 0)
    turned = saved(COLOUR, "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    np.testing.assert_array_equal(turned, np.rot90(saved(COLOUR, "b.jpg"), -1))


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_a_sensors_values_in_a_16_bit_file_fill_the_range(saved, bits):
    scan = np.rint(GREY * ((2**bits - 1) / 255)).astype(np.uint16)
    np.testing.assert_array_equal(saved(scan)[..., 0], GREY)


def test_16_bit_colour_is_read_unless_its_upper_byte_is_almost_empty(tmp_path, read_images):
    def read(factor):
        lines = b"".join(
            b"\0" + (row * factor).astype(">u2").tobytes() for row in COLOUR.astype(int)
        )
        with (tmp_path / "a.png").open("wb") as file:
            file.write(b"\x89PNG\r\n\x1a\n")
            PngImagePlugin.putchunk(file, b"IHDR", struct.pack(">IIB4B", 16, 16, 16, 2, 0, 0, 0))
            PngImagePlugin.putchunk(file, b"IDAT", zlib.compress(lines))
            PngImagePlugin.putchunk(file, b"IEND")
        return read_images(tmp_path / "a.png", RGB)[0]

    np.testing.assert_array_equal(read(257), COLOUR)
    with pytest.raises(InputError, match=r"a\.png.*at most 12 bits"):
        read(4)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("P", "a.gif"), ("1", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.tif"), ("RGB", "a.jpg")],
)
def test_a_pillow_image_equals_its_file(saved, tmp_path, mode, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    expected = saved(Image.fromarray(np.dstack([COLOUR, GREY])).convert(mode), name, exif=exif)
    with Image.open(tmp_path / name) as image:
        for source in (image, [image]):
            np.testing.assert_array_equal(
                [*decoding.decode_all(as_pictures(source, ""), RGB)], [expected]
            )


def test_one_array_is_one_picture():
    np.testing.assert_array_equal([*decoding.decode_all(as_pictures(COLOUR, ""), RGB)], [COLOUR])
