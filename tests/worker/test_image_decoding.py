"""Images, as people save them, are seen as a person sees them."""

import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.support.vision import save
from tokenwire_protos.validation import RequestError
from tokenwire_worker.images.decoding import decode_image

RED, BLUE, WHITE, GREY = (255, 0, 0), (0, 0, 255), (255, 255, 255), (128, 128, 128)
ORIENTATION = 0x0112


def halves(mode, left, right):
    pixels = np.array([[left] * 32 + [right] * 32] * 48, np.uint16 if mode == "I;16" else np.uint8)
    return Image.frombytes(mode, (64, 48), pixels.tobytes())


def indexed(*colours):
    image = halves("P", 0, 1)
    image.putpalette([level for colour in colours for level in colour])
    return image


def turned(format):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    return save(FLAG.transpose(Image.Transpose.ROTATE_90), format, exif=exif)


def animated(format):
    return save(FLAG, format, save_all=True, append_images=[halves("RGB", BLUE, RED)])


def claiming(width, height):
    """A PNG's header with another size."""
    data = save(FLAG)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


FLAG = halves("RGB", RED, BLUE)
FORMATS = ["PNG", "JPEG", "WEBP", "GIF"]
SEEN_AS = {
    **{format: (save(FLAG, format), RED, BLUE) for format in FORMATS},
    **{f"turned {format}": (turned(format), RED, BLUE) for format in FORMATS[:3]},
    **{f"frames of {f}": (animated(f), RED, BLUE) for f in ["PNG", "MPO", "WEBP", "GIF"]},
    **{
        f"broken EXIF in {format}": (save(FLAG, format, exif=b"Exif\0\0broken!!"), RED, BLUE)
        for format in FORMATS[:3]
    },
    "progressive": (save(FLAG, "JPEG", progressive=True), RED, BLUE),
    "trailing bytes": (save(FLAG) + b"\0trailer", RED, BLUE),
    "CMYK": (save(FLAG.convert("CMYK"), "JPEG"), RED, BLUE),
    "alpha": (save(halves("RGBA", (*RED, 255), (0, 0, 0, 0))), RED, WHITE),
    "half alpha": (save(halves("RGBA", (*RED, 255), (0, 0, 0, 127)), "WEBP"), RED, GREY),
    "grey with alpha": (save(halves("LA", (128, 255), (0, 0))), GREY, WHITE),
    "transparent colour": (save(FLAG, transparency=BLUE), RED, WHITE),
    "transparent index": (save(indexed(RED, BLUE), "GIF", transparency=1), RED, WHITE),
    "palette with alpha": (save(indexed(RED, (0, 0, 0)), transparency=b"\xff\x7f"), RED, GREY),
    "16-bit grey": (save(halves("I;16", 0x8000, 0xFFFF)), GREY, WHITE),
    "16-bit transparent": (save(halves("I;16", 0x8000, 7), transparency=7), GREY, WHITE),
    "1-bit": (save(halves("L", 0, 255).convert("1")), (0, 0, 0), WHITE),
}


@pytest.mark.parametrize(("data", "left", "right"), SEEN_AS.values(), ids=SEEN_AS)
def test_an_image_is_seen_as_a_person_sees_it(data, left, right):
    image = decode_image(data)
    assert (image.mode, image.size, dict(image.getexif())) == ("RGB", (64, 48), {})
    assert image.getpixel((8, 24)) == pytest.approx(left, abs=6)
    assert image.getpixel((56, 24)) == pytest.approx(right, abs=6)


@pytest.mark.parametrize(("size", "enlarged"), [((1, 1), (32, 32)), ((22, 3), (242, 33))])
def test_a_tiny_image_is_enlarged(size, enlarged):
    image = decode_image(save(Image.new("RGB", size, RED)))
    assert image == Image.new("RGB", enlarged, RED)


REFUSED = {
    "169 megapixels": (claiming(13_000, 13_000), "more than 67,108,864 pixels"),
    "4 gigapixels": (claiming(65_000, 65_000), "more than 67,108,864 pixels"),
    "a sliver": (save(Image.new("RGB", (4000, 2))), "4000 by 2 pixels"),
    **{format: (save(FLAG, format), "not a PNG") for format in ["BMP", "TIFF", "EPS"]},
    "SVG": (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "not a PNG"),
    **{f"cut {format}": (save(FLAG, format)[:-40], "is damaged") for format in FORMATS},
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_image_is_refused_with_its_cause(data, cause):
    with pytest.raises(RequestError, match=cause):
        decode_image(data)


@pytest.mark.parametrize("format", FORMATS)
def test_random_damage_gives_pixels_or_one_line(format):
    generator, num_refused = random.Random(0), 0
    for _ in range(150):
        data = bytearray(save(FLAG, format))
        data[generator.randrange(len(data))] = generator.randrange(256)
        try:
            assert decode_image(bytes(data)).mode == "RGB"
        except RequestError as error:
            assert str(error).startswith("The image") and "\n" not in str(error)
            num_refused += 1
    assert 0 < num_refused < 150
