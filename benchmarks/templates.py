"""`make bench-templates`: what one more turn costs after 800 tool calls, on quadratic templates.

These walk the whole history for each message. The router's CPU time, from a body's bytes to its
token IDs, is compared with that of writing the prompt with transformers. A full run fails if a turn
takes over a tenth of the slowest of those. TOKENWIRE_REFERENCE_DATA names the templates' folder.
"""

import argparse
import sys
import time
from unittest.mock import patch

from benchmarks.router import agent
from tests.support.conversations import conversation
from tests.support.families import PUBLISHED_NAMES, published_family
from tokenwire_router.text.prompt.jinja import TemplateRunner

QUADRATIC = ("gemma4", "command-r7b", "deepseek-v3.2", "gpt-oss")
MAX_RATIO = 0.1


def history(num_calls):
    messages = [{"role": "user", "content": "Read every file."}]
    for number in range(num_calls):
        function = {"name": "tool_0", "arguments": f'{{"path": "{number}.txt"}}'}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        result = {"role": "tool", "tool_call_id": call["id"], "content": f"Line {number}. " * 20}
        messages += {"role": "assistant", "tool_calls": [call]}, result
    return messages


def timed(work, *arguments):
    started_at = time.thread_time()
    return work(*arguments), time.thread_time() - started_at


def compare(name, num_calls):
    """Gives the seconds of our whole turn, and of the library's rendering."""
    tokenizer = published_family(name).tokenizer

    def render(messages):
        return tokenizer.render_chat(conversation(messages, agent.tools(20)))

    def take_turn(messages):
        return tokenizer.pack_prompt(render(messages))

    take_turn(history(num_calls))
    longer = history(num_calls + 1)
    packed, ours_s = timed(take_turn, longer)
    with patch.object(TemplateRunner, "_render_compiled", TemplateRunner._render_by_library):
        prompt, theirs_s = timed(render, longer)
    assert packed.unpack().prompt_ids == tokenizer.encode(prompt)
    print(f"{name}: {ours_s:.3f} s, transformers {theirs_s:.3f} s, ratio {ours_s / theirs_s:.3f}")
    return ours_s, theirs_s


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--quick", action="store_true", help="a few calls, and no bound")
    is_quick = flags.parse_args().quick
    if not PUBLISHED_NAMES:
        print("Skipped: TOKENWIRE_REFERENCE_DATA names no folder of templates")
        return
    times = [compare(name, 20 if is_quick else 800) for name in QUADRATIC]
    ours_s, theirs_s = map(max, zip(*times, strict=True))
    if not is_quick and ours_s > MAX_RATIO * theirs_s:
        sys.exit(f"Beyond the bound of {MAX_RATIO}")


if __name__ == "__main__":
    main()
