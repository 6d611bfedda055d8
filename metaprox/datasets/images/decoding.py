"""From a picture in any format and mode to a network's input. Training and prediction share it."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from metaprox.datasets.images.types import Picture, Preprocessing
from metaprox.errors import InputError, checked

# Just under the point where Pillow itself refuses, whose setting belongs to the whole process.
MAX_PIXELS = 175_000_000
# Raise this when some file decodes to other pixels, so that the user's folders are decoded again.
REVISION = 2
# The white of the sensors whose values are saved, unscaled, in 16-bit files.
_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BATCH = 256
# A smaller file is mostly Python's work, which threads would only contend for.
_THREADED_FILE_SIZE = 20_000


class Shaping(NamedTuple):
    """`apply` makes pixels of an upright picture, resizing it to a side of about `size`."""

    size: int
    apply: Callable[[Image.Image], np.ndarray]


def decode_all(
    pictures: Iterable[Picture], preprocessing: Preprocessing, *, bgr: bool = False
) -> Iterator[np.ndarray]:
    """Yields uint8 [size, size, channels] for each picture, and raises at an unreadable one."""
    for result in try_decoding(pictures, preprocessing, bgr=bgr):
        yield checked(result)


def try_decoding(
    pictures: Iterable[Picture], preprocessing: Preprocessing, *, bgr: bool = False
) -> Iterator[np.ndarray | InputError]:
    """Yields each picture's pixels or its error, in order, holding only a few at a time."""
    square = partial(_square, preprocessing=preprocessing, bgr=bgr)
    return try_shaping(pictures, Shaping(preprocessing.size, square))


def try_shaping(pictures: Iterable[Picture], shaping: Shaping) -> Iterator[np.ndarray | InputError]:
    """As `try_decoding`, with any way of making the pixels."""
    remaining = iter(pictures)
    decode = partial(_pixels_or_error, shaping=shaping)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        while batch := list(islice(remaining, _BATCH)):
            is_heavy = any(picture.file_size > _THREADED_FILE_SIZE for picture in batch)
            with warnings.catch_warnings():
                # Large photos and odd metadata are ordinary; real damage raises.
                warnings.filterwarnings("ignore", module="PIL")
                results = list(pool.map(decode, batch) if is_heavy else map(decode, batch))
            yield from results


def progress(images: Iterable[Any], description: str, *, total: int | None = None) -> Any:
    """Wraps an iterable in a bar that shows on a terminal, once the work has taken a second."""
    from tqdm import tqdm

    return tqdm(images, description, total, leave=False, unit=" images", delay=1, disable=None)


def is_picture(stream: IO[bytes]) -> bool:
    """Whether a file begins as one of the formats does, whatever its name."""
    try:
        Image.open(stream, formats=_FORMATS)
    except Exception as error:  # Any other failure is named when the picture is decoded.
        return not isinstance(error, UnidentifiedImageError)
    return True


def pixels_of(image: Image.Image, name: str) -> np.ndarray:
    """A Pillow image as uint8 [height, width, 3], just as its file would be decoded."""
    try:
        return np.asarray(_as_viewed(image).convert("RGB"))
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
        raise InputError(f"{name} cannot be read as an image: {error}") from None


def _pixels_or_error(picture: Picture, *, shaping: Shaping) -> np.ndarray | InputError:
    try:
        content = picture.read()
        if isinstance(content, np.ndarray):
            return shaping.apply(Image.fromarray(content))
        return shaping.apply(_open(content, shaping.size))
    except InputError as error:
        return error
    except UnidentifiedImageError:
        formats = ", ".join(_FORMATS)
        return InputError(f"{picture.name} is damaged, or in none of the formats {formats}.")
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
        return InputError(f"{picture.name} cannot be read as an image: {error}")


def _square(image: Image.Image, *, preprocessing: Preprocessing, bgr: bool) -> np.ndarray:
    size = preprocessing.size
    if bgr:
        image = Image.merge("RGB", image.convert("RGB").split()[::-1])
    # Convert first: Pillow resizes 1-bit and palette images without anti-aliasing.
    image = image.convert("L" if preprocessing.channels == 1 else "RGB")
    image = image.resize((size, size), Image.Resampling.LANCZOS)
    pixels = np.asarray(image).reshape(preprocessing.shape)
    return 255 - pixels if preprocessing.invert else pixels


def _open(content: bytes, size: int) -> Image.Image:
    image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
    # A JPEG far larger than needed is decoded at a fraction of its size.
    image.draft(None, (8 * size, 8 * size))
    return _as_viewed(image)


def _as_viewed(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, 8 bits a channel, on white."""
    # Of 16-bit colour Pillow keeps the upper byte, where a 12-bit sensor leaves only four bits.
    is_cut = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))
    image.load()
    if is_cut and 0 < np.asarray(image)[..., :3].max() < 16:
        raise ValueError("its 16-bit colours use at most 12 bits; rescale it, or save it with 8")
    # Pillow's `exif_transpose` would write the other tags again, and fails on a malformed one.
    if (turn := _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        return _to_eight_bits(image)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB") if image.mode == "LAB" else image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scales deep greyscale, which Pillow would clip at 255, by the fewest bits that hold it."""
    values = np.asarray(image)
    whites = (1,) if image.mode == "F" else _WHITES
    if not 0 <= values.min() <= (top := values.max()) <= whites[-1]:
        raise ValueError(f"its values are not within 0 to {whites[-1]}; save it with 8 or 16 bits")
    white = next(white for white in whites if top <= white)
    return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
