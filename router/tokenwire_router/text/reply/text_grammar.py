"""Puts a client's own grammar into llguidance's Lark syntax."""

import re

from llguidance import regex_to_lark
from llguidance.gbnf_to_lark import gbnf_to_lark

from tokenwire_common.grammars import cannot_enforce
from tokenwire_router.conversation import TextGrammar
from tokenwire_router.runtime.limits import MAX_GBNF_CHARS, MAX_GBNF_RULES
from tokenwire_router.text.reply.dialects.lark import quote

_GBNF_ROOT = re.compile(r"^[ \t]*root\s*::=", re.MULTILINE)


def to_lark(grammar: TextGrammar) -> str:
    """A whole grammar, which has yet to be compiled."""
    if grammar.choices:
        return f"start: {' | '.join(map(quote, grammar.choices))}"
    if regex := grammar.regex:
        if (len(regex) - len(regex.rstrip("\\"))) % 2:  # which llguidance would drop
            raise cannot_enforce("the regular expression ends in a lone backslash")
        return f"start: /{regex_to_lark(regex, use_ascii='')}/"
    return _from_gbnf(grammar.rules) if _GBNF_ROOT.search(grammar.rules) else grammar.rules


def _from_gbnf(rules: str) -> str:
    # The converter's time grows with the product of these two.
    if len(rules) > MAX_GBNF_CHARS or rules.count("::=") > MAX_GBNF_RULES:
        limits = f"{MAX_GBNF_CHARS} characters and {MAX_GBNF_RULES} rules"
        raise cannot_enforce(f"a GBNF grammar is limited to {limits}")
    try:
        return gbnf_to_lark(rules)
    except Exception as error:  # it raises nothing narrower
        raise cannot_enforce(str(error)[:300]) from error
