"""Pictures, and workers that see them."""

import io
import json
import re
import urllib.request
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw

from tests.support.clients import metric

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGE_TOKEN_ID = 49190


@cache
def vision_model_folder(weights=False):
    """The vision model's configs and tokenizer, and its weights if asked for."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "model.safetensors"] if weights else ["*.json"]
    return Path(snapshot_download(VISION_MODEL, allow_patterns=patterns))


def one_tile_model(folder):
    """The real model, set to see each image as one tile of 64 tokens: a tile costs seconds."""
    for path in vision_model_folder(weights=True).iterdir():
        (folder / path.name).symlink_to(path.resolve())
    path = folder / "preprocessor_config.json"
    config = json.loads(path.read_text()) | {"size": {"longest_edge": 512}}
    path.unlink()
    path.write_text(json.dumps(config | {"do_image_splitting": False}))
    return folder


def save(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def picture(colour, size=(64, 64)):
    """A PNG of a disc on white."""
    image = Image.new("RGB", size, "white")
    width, height = size
    ImageDraw.Draw(image).ellipse([width / 8, height / 8, width * 7 / 8, height * 7 / 8], colour)
    return save(image)


def seeing_replay_worker(cluster, sequences, *flags, **script):
    """A replay worker that decodes images, and counts a token for each 32 by 32 pixels."""
    script = {"model": vision_model_folder(), "image_token_id": IMAGE_TOKEN_ID} | script
    return cluster.replay_worker(sequences, "--metrics-port", 0, *flags, **script)


def images_shown(worker):
    """The digests of each request with images that a replay worker has logged so far."""
    lines = re.findall(r"A request shows the images ([0-9a-f ]+)", worker.log)
    return [[bytes.fromhex(digest) for digest in line.split()] for line in lines]


def image_traffic(worker):
    """How many bytes of images a worker has received, and how many images it has decoded."""
    address = worker.address and worker.find_in_log(r"Serving metrics on (\S+)")[1]
    with urllib.request.urlopen(f"http://{address}/metrics", timeout=30) as response:
        text = response.read().decode()
    names = "image_bytes", "images_decoded"
    return tuple(int(metric(text, f"tokenwire_worker_{name}_total")) for name in names)
