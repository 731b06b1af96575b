"""Loads of images, which a request keeps until it ends. The worker's replies take two seconds."""

import secrets

from benchmarks.limits.edges import beside_agent
from benchmarks.limits.loads import at_once
from tests.support.clients import CHAT, chat_body
from tests.support.image_requests import (
    SEEING_MODEL,
    chat_part,
    new_picture,
    screenshots,
    seeing_worker,
    user,
)
from tokenwire_protos.v1 import worker_pb2 as pb


def start_seeing_worker(cluster):
    return seeing_worker(cluster, name="seeing", prefill_s=2)


def _files(count, num_bytes):
    return [new_picture() + secrets.token_bytes(int(num_bytes)) for _ in range(count)]


def largest_images(router, scale):
    """30 bodies of 32 MB, with three images each"""
    messages = [user(chat_part, *_files(3, 8_000_000 * scale))]
    return at_once(router, CHAT, chat_body(model="seeing", messages=messages), int(30 * scale), 200)


def most_images(router, scale):
    """100 histories of 128 screenshots of 10 kB"""
    body = chat_body(model="seeing", messages=screenshots(_files(int(128 * scale), 10_000)))
    return at_once(router, CHAT, body, int(100 * scale), 200)


def many_short_questions(router, scale):
    """400 questions about an image of 1 MB"""
    messages = [user(chat_part, *_files(1, 1_000_000))]
    return at_once(
        router, CHAT, chat_body(model="seeing", messages=messages), int(400 * scale), 200
    )


def _over_grpc(router, images, count):
    prompt_ids = SEEING_MODEL.encode("<image>")
    data = pb.GenerateRequest(model="seeing", prompt_ids=prompt_ids).SerializeToString()
    return beside_agent(router, data + images, int(count))


def largest_images_over_grpc(router, scale):
    """30 gRPC calls with an image of 16 MB"""
    request = pb.GenerateRequest(images=[{"data": file} for file in _files(1, 16_000_000 * scale)])
    return _over_grpc(router, request.SerializeToString(), 30 * scale)


def empty_images_over_grpc(router, scale):
    """30 gRPC calls with 8 million empty images"""
    empty = pb.GenerateRequest(images=[{}]).SerializeToString()
    return _over_grpc(router, empty * int(8_000_000 * scale), 30 * scale)


IMAGE_LOADS = [
    largest_images,
    most_images,
    many_short_questions,
    largest_images_over_grpc,
    empty_images_over_grpc,
]
