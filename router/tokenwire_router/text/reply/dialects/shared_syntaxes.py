"""The syntaxes that rows of the table share, or that are too long for a row."""

from dataclasses import replace

from tokenwire_router.text.reply.dialects.notations import (
    NAME_PATTERN,
    Elements,
    JsonArguments,
    Literals,
    Objects,
    Tags,
)
from tokenwire_router.text.reply.dialects.syntax import Syntax

OBJECT = '{"name": "NAME", "arguments": ARGUMENTS}'
_M3 = "]<]minimax[>["
PYTHON = Literals(assign="=", comma=", ", colon=": ")

LLAMA = Syntax(
    Objects(),
    "",
    '{"name": "NAME", "parameters": ARGUMENTS}',
    separator="; ",
    starts_with="{",
    only_at_start=True,
)
TAGGED_LLAMA = replace(LLAMA, opener="<|python_tag|>", starts_with="", only_at_start=False)

QWEN = Syntax(
    Tags("<parameter=KEY>\nVALUE\n</parameter>\n"),
    "<tool_call>\n",
    "<function=NAME>\nARGUMENTS</function>",
    "\n</tool_call>",
    separator="\n",
    wraps_each=True,
)
SEED = replace(
    QWEN,
    notation=Tags("<parameter=KEY>VALUE</parameter>\n"),
    opener="<seed:tool_call>\n",
    closer="\n</seed:tool_call>",
)

DSML = Syntax(
    Tags('<｜DSML｜parameter name="KEY" string="IS_STRING">VALUE</｜DSML｜parameter>\n'),
    "<｜DSML｜function_calls>\n",
    '<｜DSML｜invoke name="NAME">\nARGUMENTS</｜DSML｜invoke>',
    "\n</｜DSML｜function_calls>",
    separator="\n",
)
DSML_V4 = replace(DSML, opener="<｜DSML｜tool_calls>\n", closer="\n</｜DSML｜tool_calls>")
DEEPSEEK = Syntax(
    JsonArguments(),
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>ARGUMENTS<｜tool▁call▁end｜>",
    "<｜tool▁calls▁end｜>",
)

HARMONY = Syntax(
    JsonArguments(),
    "<|channel|>commentary to=",
    "functions.NAME <|constrain|>json<|message|>ARGUMENTS",
    "<|call|>",
    separator=None,
    head_pattern=rf"(?:functions\.)?{NAME_PATTERN}"
    r"(?:\s*<\|channel\|>\w+[?!.,:;*]*)?\s*(?:<\|constrain\|>\s*)?(?:json|code)?\s*<\|message\|>",
)


def without_opener(syntax: Syntax, starts_with: str, *, only_at_start: bool = False) -> Syntax:
    return replace(syntax, opener="", starts_with=starts_with, only_at_start=only_at_start)


GRANITE = Syntax(Objects(), "<|tool_call|>[", OBJECT, "]", ", ")
LLAMA4 = Syntax(PYTHON, "[", "NAME(ARGUMENTS)", "]", ", ", starts_with="[", only_at_start=True)

MINIMAX_M3 = Syntax(
    Elements(f"{_M3}<KEY>VALUE{_M3}</KEY>"),
    f"{_M3}<tool_call>\n",
    f'{_M3}<invoke name="NAME">ARGUMENTS{_M3}</invoke>',
    f"\n{_M3}</tool_call>",
    separator="\n",
)
