"""Verbalizes web, mail and network addresses."""

import re

from tokenwire_router.speech.preprocess.rewrites import Match

_MARKS = {
    ".": {"en": "dot", "zh": "点"},
    "/": {"en": "slash", "zh": "斜杠"},
    "@": {"en": "at", "zh": "at"},
    "-": {"en": "dash", "zh": "杠"},
    "_": {"en": "underscore", "zh": "下划线"},
    "+": {"en": "plus", "zh": "加"},
    ":": {"en": "colon", "zh": "冒号"},
    "?": {"en": "question mark", "zh": "问号"},
    "=": {"en": "equals", "zh": "等于"},
    "&": {"en": "and", "zh": "和"},
    "#": {"en": "hash", "zh": "井号"},
    "%": {"en": "percent", "zh": "百分号"},
    "~": {"en": "tilde", "zh": "波浪号"},
}
_MARK = re.compile(f"[{re.escape(''.join(_MARKS))}]")

_SUFFIXES = (
    "com|org|net|edu|gov|io|ai|dev|app|co|uk|cn|py|js|ts|md|txt|json|ya?ml|toml|html|pdf|csv"
)
_ADDRESS = re.compile(
    rf"""(?<![\w.@-])(?:
        (?:mailto:)?(?P<mail>[\w.+-]+@[\w-]+(?:\.[\w-]+)+)
      | (?:(?:[a-z+]+://(?:www\.)?|www\.)(?P<named>[\w-]+(?:\.[\w-]+)*)
          | (?P<bare>(?:[\w-]+\.)+(?:{_SUFFIXES})\b(?!\.\w)|\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?!\.?\d)
              | localhost(?=:\d)))
        (?P<port>:\d{{2,5}}\b)?(?P<rest>[/?\#](?:[!#-&*-;=?-~]*[\w/=])|/)?
    )""",
    re.VERBOSE | re.ASCII,
)


def verbalize_addresses(text: str, language: str) -> str:
    """Puts each address in words, all but its scheme and "www".

    Digits are left for the language's own rules.
    """

    def verbalize(address: Match) -> str:
        port = (address["port"] or "")[1:]
        if port and language == "zh":
            port = f" 端口 {' '.join(port)}"
        elif re.fullmatch(r"\d\d[1-9]\d", port):
            port = f" port {port[:2]} {port[2:]}"  # eighty eighty
        elif port:
            port = f" port {port}"
        host = address["mail"] or address["named"] or address["bare"]
        whole = host + port + (address["rest"] or "").rstrip("/")
        if language == "zh" and address["bare"]:
            whole = re.sub(r"(?<=\d)(?=\d)", " ", whole)
        return _MARK.sub(lambda mark: f" {_MARKS[mark[0]][language]} ", whole)

    return _ADDRESS.sub(verbalize, text)
