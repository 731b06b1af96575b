"""Tests of one engine carry its marker. The others are the contract, which both must keep."""

import pytest

from tests.engines.client import Client
from tests.engines.workers import start_worker
from tests.support.processes import TEXT_MODEL, Cluster, text_model_folder
from tests.support.vision import one_tile_model


@pytest.fixture(scope="package")
def text_worker():
    with Cluster() as cluster:
        yield start_worker(cluster, TEXT_MODEL)


@pytest.fixture(scope="package")
def vision_model(tmp_path_factory):
    return one_tile_model(tmp_path_factory.mktemp("vision"))


@pytest.fixture(scope="package")
def vision_worker(vision_model):
    with Cluster() as cluster:
        flags = ["--served-name", "smolvlm", "--metrics-port", 0]
        yield start_worker(cluster, vision_model, *flags, vllm_flags=["--skip-mm-profiling"])


@pytest.fixture(scope="package")
def vision_reference(vision_model):
    from tests.engines.vision_reference import VisionReference

    return VisionReference(vision_model)


@pytest.fixture
def client(text_worker):
    with Client(text_worker.address) as client:
        yield client


@pytest.fixture(scope="package")
def reference():
    from tests.engines.reference import Reference

    return Reference(TEXT_MODEL)


@pytest.fixture(scope="package")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(text_model_folder())


@pytest.fixture(scope="package")
def chat(tokenizer):
    def prompt_ids(question):
        messages = [{"role": "user", "content": question}]
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    return prompt_ids


@pytest.fixture(scope="package")
def story(tokenizer):
    return tokenizer.encode("Once upon a time, there was a")
