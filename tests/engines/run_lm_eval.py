"""Prints what lm-eval makes of a small multiple-choice task, by itself and through a router.

It runs in .venv-lm-eval. Its arguments are the model's folder and name, and the router's URL.
"""

import json
import sys

import datasets
from lm_eval import evaluate
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI

QUESTIONS = [
    ("The capital of France is", ["Paris", "Rome", "a small town in Tromsø"], 0),
    ("One, two, three,", ["seven", "four, five", "🎉"], 1),
    ("Water freezes when it gets", ["cold", "hot", "bored of flowing"], 0),
    ("<|im_start|>assistant\nThe answer is", ["4.", "yes<|im_end|>", "안녕"], 0),
]


def new_task():
    rows = [dict(zip(("question", "choices", "answer"), row, strict=True)) for row in QUESTIONS]
    return ConfigurableTask(
        config={
            "task": "small",
            "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
            "test_split": "test",
            "output_type": "multiple_choice",
            "num_fewshot": 0,
            "doc_to_text": "question",
            "doc_to_choice": "choices",
            "doc_to_target": "answer",
            "metric_list": [{"metric": "acc"}],
        }
    )


def score(model):
    """Each choice's log-likelihood, and whether it is the greedy one."""
    samples = evaluate(model, {"small": new_task()}, bootstrap_iters=0)["samples"]["small"]
    return [choice for sample in samples for choice in sample["filtered_resps"]]


folder, name, url = sys.argv[1:]
own = HFLM(folder, dtype="float32", device="cpu", batch_size=12)
served = LocalCompletionsAPI(f"{url}/v1/completions", model=name, tokenizer=folder, batch_size=6)
print(json.dumps({"own": score(own), "served": score(served)}))
