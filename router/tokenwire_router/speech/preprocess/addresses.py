"""Verbalizes web, mail and network addresses."""

import re

from tokenwire_router.speech.preprocess.rewrites import Match

_MARKS = {
    "en": {
        ".": "dot",
        "/": "slash",
        "@": "at",
        "-": "dash",
        "_": "underscore",
        "+": "plus",
        ":": "port",
    },
    "zh": {".": "点", "/": "斜杠", "@": "at", "-": "杠", "_": "下划线", "+": "加", ":": "端口"},
}
_MAX_PATH = 40  # nobody reads out a longer one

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
    """Puts each address in words, without its scheme, its query or a long path.

    Digits are left for the language's own rules.
    """
    marks = _MARKS[language]

    def verbalize(address: Match) -> str:
        rest, unsure = address["rest"] or "", ""
        path = re.split(r"[?#]", rest)[0].rstrip("/")
        if len(path) > _MAX_PATH or not re.fullmatch(r"[\w./@+-]*", path):
            path = ""
        if address["bare"] and "=" not in rest and path != rest.rstrip("/"):
            path, unsure = "", rest  # as in Node.js/React/Vue, it may be no address
        port = address["port"] or ""
        if language == "zh":
            port = port[:1] + " ".join(port[1:])
        elif re.fullmatch(r":\d\d[1-9]\d", port):
            port = f"{port[:3]} {port[3:]}"  # eighty eighty
        whole = (address["mail"] or address["named"] or address["bare"]) + port + path
        if language == "zh" and address["bare"]:
            whole = re.sub(r"(?<=\d)(?=\d)", " ", whole)
        return re.sub(r"[^A-Za-z\d ]", lambda mark: f" {marks[mark[0]]} ", whole) + unsure

    return _ADDRESS.sub(verbalize, text)
