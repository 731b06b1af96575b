"""Tells the tags of HTML, XML and speech models from words in angle brackets, such as <Enter>."""

import re

_VALUE = r"""[\w:-]+=(?:"[^"]*"|'[^']*'|[^\s<>"']+)"""
_FLAG = (
    "allowfullscreen|async|autoplay|checked|controls|crossorigin|defer|disabled|download|hidden"
    "|loop|multiple|muted|open|readonly|required|selected"
)
TAG_WITH_ATTRIBUTES = rf"<[A-Za-z][\w:-]*(?=[^<>]*=)(?:\s+(?:{_VALUE}|(?:{_FLAG})\b))++\s*/?>"

_TAG = re.compile(rf"{TAG_WITH_ATTRIBUTES}|</[A-Za-z][\w:-]*\s*>|<[A-Za-z][\w:-]*\s*/?>")
_WITHIN_A_WORD = re.compile("a|b|i|u|s|em|strong|code|sub|sup|span|mark|small|kbd")
# These are no words, so they are tags wherever they stand.
_NEVER_A_WORD = re.compile("[abipqsu]|[bh]r|h[1-6]|em|[oud]l|li|d[dt]|t[dhr]|thead|tbody|tfoot")
_ELEMENT = re.compile(
    "html|head|body|title|main|header|footer|nav|section|article|aside|div|span|pre|code|kbd"
    "|blockquote|strong|small|mark|sub|sup|del|ins|cite|abbr|center|table|caption|figure"
    "|figcaption|details|summary|picture|form|label|button|speak|emphasis|prosody"
)
# A model that lacks one of these should not say its name.
_SOUND = re.compile(
    "laugh|laugh_harder|chuckle|giggle|sigh|cough|sniffle|snort|groan|yawn|gasp|gulp|exhale|cry"
    "|scream|sing|whisper|angry|anger|appalled|curious|disappointed|excited|mischievous"
    "|sarcastic|happy|sad|fear|clear"
)


def strip_tags(text: str) -> str:
    """Takes out what is surely a tag. Any other name in angle brackets stays."""
    return _TAG.sub(_replace_tag, text)


def _replace_tag(tag: re.Match[str]) -> str:
    name = re.split(r"[\s/>]", tag[0].lstrip("</"))[0]
    is_sure = (
        tag[0].strip("<> ") != name  # it has a slash or attributes
        or f"</{name}>" in tag.string
        or _NEVER_A_WORD.fullmatch(name)
        or _SOUND.fullmatch(name)
        or (_ELEMENT.fullmatch(name) and not _stands_as_word(tag))
    )
    if not is_sure:
        return tag[0]
    return "" if _WITHIN_A_WORD.fullmatch(name) else " "


def _stands_as_word(tag: re.Match[str]) -> bool:
    """Whether a tag is a word of its sentence, as in "the <title> element"."""
    before, after = tag.string[: tag.start()].rstrip(), tag.string[tag.end() :]
    follows_text = before and not re.search(r"</?\w{1,3}>$|</\w+>$", before)
    return bool(re.match(r" |[.,;:!?)]|$" if follows_text else r" +[^\WA-Z]|[.,;:!?)]", after))
