"""The Codex CLI, with a model that sees."""

import json

import pytest

from tests.clients.agents.stage import ANSWER, OfflineCluster
from tests.clients.agents.test_codex import CODEX
from tests.support.chat_models import CHAT_MODELS, ChatModel
from tests.support.processes import wait_until
from tests.support.replies import END_OF_TURN
from tests.support.vision import images_shown, picture
from tokenwire_protos.validation import digest_image

pytestmark = [pytest.mark.external, pytest.mark.clients]

CONFIG = """
model = "replay"
model_provider = "tokenwire"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
sandbox_mode = "danger-full-access"  # it only reads a file, and a sandbox cannot start in ours

[model_providers.tokenwire]
name = "tokenwire"
base_url = "{url}/v1"
"""


def start_viewing_worker(cluster, template, path):
    """Its model calls `view_image` on `path`, and answers once it has a result."""
    marks = ("<tool_call>", "</tool_call>", "<think>", "</think>", "</tool_response>")
    vision_marks = ("<|image_pad|>", "<|vision_start|>", "<|vision_end|>")
    model = ChatModel(template, CHAT_MODELS["qwen-xml"].call, marks, vision_marks)
    config = model.write(cluster.folder / "model") / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 65536})
    )

    def reply(text):
        return [*model.encode(f"Hm.\n</think>\n\n{text}"), END_OF_TURN]

    after_result = model.encode("</tool_response><|im_end|>\n<|im_start|>assistant\n<think>\n")
    return cluster.replay_worker(
        [reply(model.write_call("view_image", {"path": path}))],
        replies=[{"sequence": reply(ANSWER), "prompt_end": after_result}],
        model=config.parent,
        image_token_id=model.encode("<|image_pad|>")[0],
        step_s=0.001,
    )


def test_a_pasted_image_and_a_viewed_one_both_reach_the_worker(reference_data, tmp_path):
    pasted, viewed = tmp_path / "pasted.png", tmp_path / "viewed.png"
    pasted.write_bytes(picture("red"))
    viewed.write_bytes(picture("blue"))
    template = (reference_data / "families/qwen3.5/chat_template.jinja").read_text()
    with OfflineCluster() as cluster:
        worker = start_viewing_worker(cluster, template, viewed)
        router = cluster.router([worker])
        (tmp_path / ".codex").mkdir()
        (tmp_path / ".codex/config.toml").write_text(CONFIG.format(url=router.address))
        command = [CODEX, "exec", "--image", pasted, "--json", "--skip-git-repo-check", "Compare."]
        assert ANSWER in cluster.run(command, tmp_path)
        wait_until(lambda: len(images_shown(worker)) > 1)

    first, second = (digest_image(path.read_bytes()) for path in (pasted, viewed))
    assert images_shown(worker) == [[first], [first, second]]
