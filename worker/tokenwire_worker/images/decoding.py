"""Turns an image file into the pixels that a person would see in it."""

import io
import warnings
from contextlib import suppress
from textwrap import shorten

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tokenwire_protos.validation import MAX_IMAGE_ASPECT_RATIO, MAX_IMAGE_PIXELS, RequestError

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
# Processors and encoders fail on less than a patch, or take a side of 1 or 3 for the channels.
_MIN_SIDE = 32
_TOO_MANY_PIXELS = f"The image has more than {MAX_IMAGE_PIXELS:,} pixels."

# Pillow warns of what is checked here, and of damage to metadata that is not needed.
warnings.filterwarnings("ignore", module=r"PIL\.")


def count_pixels(data: bytes) -> int:
    """How many pixels decoding would make, going by the header. 0 if that is already refused."""
    try:
        image = _open(data)
    except Exception:
        return 0
    return image.width * image.height


def decode_image(data: bytes) -> Image.Image:
    """Decodes the first frame of a file, upright and in RGB. Raises `RequestError` if it cannot."""
    try:
        image = _open(data)
        image.load()
        with suppress(Exception):  # broken EXIF hides no pixel
            ImageOps.exif_transpose(image, in_place=True)
        pixels = _enlarge(_to_rgb(image))
    except RequestError:
        raise
    except UnidentifiedImageError as error:
        raise RequestError("The image is not a PNG, JPEG, WebP or GIF file.") from error
    except Image.DecompressionBombError as error:
        raise RequestError(_TOO_MANY_PIXELS) from error
    except Exception as error:  # each of Pillow's decoders has its own
        raise RequestError(f"The image is damaged: {shorten(str(error), 300)}") from error
    pixels.info.clear()  # so that no processor acts on the metadata again
    return pixels


def _open(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise RequestError(_TOO_MANY_PIXELS)
    if max(image.size) > min(image.size) * MAX_IMAGE_ASPECT_RATIO:
        raise RequestError(
            f"The image is {image.width} by {image.height} pixels, but one side may be at most "
            f"{MAX_IMAGE_ASPECT_RATIO} times the other."
        )
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    """Converts to 8-bit RGB, with anything transparent laid on white."""
    if image.mode == "I;16":  # Pillow would clip it
        levels = np.asarray(image)
        grey = (levels >> 8).astype(np.uint8)
        grey[levels == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image)
    return canvas


def _enlarge(image: Image.Image) -> Image.Image:
    factor = -(-_MIN_SIDE // min(image.size))
    if factor == 1:
        return image
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
