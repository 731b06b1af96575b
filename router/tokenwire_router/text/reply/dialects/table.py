"""The table of dialects, a row for each. docs/families.md says how to add one."""

import re
from dataclasses import replace

from tokenwire_router.text.reply.dialects.notations import (
    NAME_PATTERN,
    JsonArguments,
    Literals,
    Objects,
    Tags,
)
from tokenwire_router.text.reply.dialects.shared_syntaxes import (
    DEEPSEEK,
    DSML,
    DSML_V4,
    GRANITE,
    HARMONY,
    LLAMA,
    LLAMA4,
    MINIMAX_M3,
    OBJECT,
    PYTHON,
    QWEN,
    SEED,
    TAGGED_LLAMA,
    without_opener,
)
from tokenwire_router.text.reply.dialects.syntax import Dialect, Syntax, TurnMarks

THINK_TAGS = (TurnMarks("<think>", "</think>"), TurnMarks("[THINK]", "[/THINK]"))


def _mistral(name: str, syntax: Syntax, *clues: str) -> Dialect:
    return Dialect(name, syntax, call_ids="nine characters", clues=clues)


# Where clues decide, the first row that has one wins.
_ROWS = (
    Dialect(
        "seed",
        SEED,
        turn_marks=TurnMarks("<seed:think>", "</seed:think>"),
        clues=("<seed:tool_call>",),
    ),
    Dialect("qwen-xml", QWEN, clues=("<parameter=",)),
    Dialect(
        "glm-4.5",
        Syntax(
            Tags("<arg_key>KEY</arg_key>\n<arg_value>VALUE</arg_value>\n"),
            "<tool_call>",
            "NAME\nARGUMENTS",
            "</tool_call>",
            separator="\n",
            wraps_each=True,
        ),
        before_reasoning="\n",
        clues=("<arg_key>",),
    ),
    Dialect(
        "glm-4.7",
        Syntax(
            Tags("<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>"),
            "<tool_call>",
            "NAMEARGUMENTS",
            "</tool_call>",
            wraps_each=True,
        ),
    ),
    Dialect(
        "hermes",
        Syntax(Objects(), "<tool_call>\n", OBJECT, "\n</tool_call>", "\n", wraps_each=True),
        clues=("<tool_call>",),
    ),
    _mistral(
        "mistral-args",
        Syntax(Objects(), "[TOOL_CALLS]", "NAME[ARGS]ARGUMENTS", wraps_each=True),
        "[ARGS]",
    ),
    _mistral(
        "mistral-id",
        Syntax(Objects(), "[TOOL_CALLS]", "NAME[CALL_ID]NINE[ARGS]ARGUMENTS", wraps_each=True),
    ),
    _mistral(
        "mistral",
        Syntax(Objects(), "[TOOL_CALLS][", OBJECT[:-1] + "MAYBE_ID}", "]", ", "),
        "[TOOL_CALLS]",
    ),
    Dialect(
        "llama4",
        LLAMA4,
        (
            Syntax(PYTHON, "<|python_start|>[", "NAME(ARGUMENTS)", "]<|python_end|>", ", "),
            LLAMA,
            TAGGED_LLAMA,
        ),
        clues=("<|python_start|>",),
        overrules_probe=True,
    ),
    Dialect("llama3", LLAMA, (TAGGED_LLAMA,), clues=("<|python_tag|>", "ipython")),
    Dialect(
        "lfm",
        Syntax(PYTHON, "<|tool_call_start|>[", "NAME(ARGUMENTS)", "]<|tool_call_end|>", ", "),
        clues=("<|tool_call_start|>",),
    ),
    Dialect(
        "minimax",
        Syntax(
            Tags('<parameter name="KEY">VALUE</parameter>\n'),
            "<minimax:tool_call>\n",
            '<invoke name="NAME">\nARGUMENTS</invoke>',
            "\n</minimax:tool_call>",
            separator="\n",
        ),
    ),
    Dialect(
        "deepseek-r1",
        replace(
            DEEPSEEK,
            call="<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n"
            "```json\nARGUMENTS\n```<｜tool▁call▁end｜>",
            separator="\n",
        ),
    ),
    Dialect("deepseek-v3.1", DEEPSEEK),
    Dialect("deepseek-v3.2", DSML, (DSML_V4,)),
    Dialect("deepseek-v4", DSML_V4, (DSML,)),
    Dialect(
        "kimi",
        Syntax(
            JsonArguments(),
            "<|tool_calls_section_begin|>",
            "<|tool_call_begin|>functions.NAME:INDEX"
            "<|tool_call_argument_begin|>ARGUMENTS<|tool_call_end|>",
            "<|tool_calls_section_end|>",
            head_pattern=rf"<\|tool_call_begin\|>\s*(?:functions\.)?{NAME_PATTERN}:\d+"
            r"\s*<\|tool_call_argument_begin\|>",
        ),
        call_ids="name and index",
    ),
    Dialect(
        "gpt-oss",
        HARMONY,
        (
            replace(HARMONY, opener="<|channel|>analysis to="),
            replace(HARMONY, opener="to=", only_at_start=True),
        ),
        TurnMarks(
            "<|channel|>analysis<|message|>",
            "<|end|>",
            after_closer="<|start|>assistant",
            answer_opener="<|channel|>final<|message|>",
            other_layout=(
                "<|channel|>commentary<|message|>",
                "<|channel|>final <|constrain|>json<|message|>",
                "<|channel|>final <|constrain|>JSON<|message|>",
                "<|end|>",
                "<|return|>",
            ),
        ),
        efforts=("low", "medium", "high"),
    ),
    Dialect(
        "gemma4",
        Syntax(
            Literals(assign=":", comma=",", colon=":", raw_quote='<|"|>'),
            "<|tool_call>",
            "call:NAME{ARGUMENTS}",
            "<tool_call|>",
            wraps_each=True,
        ),
        turn_marks=TurnMarks("<|channel>thought\n", "<channel|>"),
    ),
    Dialect(
        "command-r",
        Syntax(
            Objects(name_key="tool_name"),
            "<|START_ACTION|>[\n    ",
            '{"tool_call_id": "INDEX", "tool_name": "NAME", "parameters": ARGUMENTS}',
            "\n]<|END_ACTION|>",
            separator=",\n    ",
        ),
        turn_marks=TurnMarks(
            "<|START_THINKING|>",
            "<|END_THINKING|>",
            answer_opener="<|START_RESPONSE|>",
            answer_closer="<|END_RESPONSE|>",
        ),
    ),
    Dialect(
        "granite-3",
        GRANITE,
        (without_opener(GRANITE, "[", only_at_start=True),),
        clues=("<|tool_call|>",),
    ),
    Dialect("nemotron-v2", Syntax(Objects(), "<TOOLCALL>[", OBJECT, "]</TOOLCALL>", ", ")),
    Dialect(
        "apertus",
        Syntax(
            Objects(name_key=None),
            "<|tools_prefix|>[",
            '{"NAME": ARGUMENTS}',
            "]<|tools_suffix|>",
            separator=", ",
        ),
        turn_marks=TurnMarks("<|inner_prefix|>", "<|inner_suffix|>"),
    ),
    Dialect(
        "kimi-k3",
        Syntax(
            Tags(
                '<|open|>argument key="KEY" type="JSON_TYPE"<|sep|>VALUE<|close|>argument<|sep|>',
                json_opener='<|open|>json type="JSON_TYPE"<|sep|>',
                json_closer="<|close|>json<|sep|>",
            ),
            "<|open|>tools<|sep|>",
            '<|open|>call tool="NAME" index="INDEX"<|sep|>ARGUMENTS<|close|>call<|sep|>',
            "<|close|>tools<|sep|>",
        ),
        turn_marks=TurnMarks(
            "<|open|>think<|sep|>",
            "<|close|>think<|sep|>",
            answer_opener="<|open|>response<|sep|>",
            answer_closer="<|close|>response<|sep|>",
            end_of_turn="<|close|>message<|sep|>",
        ),
    ),
    Dialect(
        "minimax-m3",
        MINIMAX_M3,
        turn_marks=TurnMarks("<mm:think>", "</mm:think>", may_skip_opener=True),
    ),
    Dialect(
        "hy3",
        Syntax(
            Tags(
                "<arg_key:opensource>KEY</arg_key:opensource>\n"
                "<arg_value:opensource>VALUE</arg_value:opensource>\n"
            ),
            "<tool_calls:opensource>\n",
            "<tool_call:opensource>NAME<tool_sep:opensource>\nARGUMENTS</tool_call:opensource>",
            "\n</tool_calls:opensource>",
            separator="\n",
        ),
        turn_marks=TurnMarks("<think:opensource>", "</think:opensource>"),
    ),
    Dialect(
        "solar",
        Syntax(
            JsonArguments(),
            "<|tool_calls|>",
            "<|tool_call:begin|>TEN<|tool_call:name|>NAME"
            "<|tool_call:args|>ARGUMENTS<|tool_call:end|>",
            "<|calls|>",
        ),
        turn_marks=TurnMarks(
            "<|think|>",
            "<|end|>",
            after_closer="<|begin|>assistant",
            answer_opener="<|content|>",
            answer_closer="<|end|>",
        ),
        call_ids="ten characters",
    ),
)


def _with_unwrapped_calls(row: Dialect) -> Dialect:
    """Has a row read calls that lack their opener too, if each begins with a mark of its own."""
    start = row.syntax.call_mark
    if "<" not in start or start == row.syntax.opening_mark:
        return row
    mark = re.sub(r"(?<=>)[\w.]+$", "", start)  # without a word such as Kimi's "functions."
    return replace(row, also_reads=(*row.also_reads, without_opener(row.syntax, mark)))


DIALECTS = {row.name: _with_unwrapped_calls(row) for row in _ROWS}
