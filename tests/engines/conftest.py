"""Tests of one engine carry its marker. The others are the contract, which both must keep."""

import pytest

from tests.engines.client import Client
from tests.engines.workers import start_worker
from tests.support.processes import TEXT_MODEL, Cluster, text_model_folder


@pytest.fixture(scope="package")
def text_worker():
    with Cluster() as cluster:
        yield start_worker(cluster, TEXT_MODEL)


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
