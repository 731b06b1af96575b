"""Tells English and Chinese from each other, and from any other language."""

import re

import regex

from tokenwire_router.speech.preprocess.boundaries import HAN

OTHER = "other"

_OTHER_SCRIPT = regex.compile(r"(?V1)[[\p{L}\p{M}]--[\p{Latin}\p{Han}\p{Common}\p{Inherited}]]{2,}")
_LATIN_WORD = regex.compile(r"(?<![\p{Latin}./@-])\p{Latin}{2,}(?![./@]?\p{Latin})")
_ONLY_ENGLISH = re.compile(
    "the|and|it|that|this|with|you|have|from|they|she|his|your|were|what|if|how|about|there|would"
    "|which|when|their|been|than|then|them|these|should|could|into|after|only|please|our|its|who"
)
# These are words of other languages too.
_ENGLISH = re.compile(
    f"{_ONLY_ENGLISH.pattern}|of|to|is|are|for|has|at|be|by|not|or|we|her|my|can|but|had"
)
# The commonest words of French, German, Spanish, Italian, Portuguese and Dutch that English lacks.
_FOREIGN = re.compile(
    "les?|des|une?|est|je|ai|il|elle|nous|vous|pour|avec|dans|sur|du|qu[ei]|sont|ans"
    "|der|das|und|ist|ich|nicht|ein|eine[nmr]?|mit|sie|wir|zu|habe|sind|für|auf|kostet"
    "|el|una|es|por|con|para|del|tengo|tiene|años|está|cuesta"
    "|che|di|sono|gli|della|anni|não|uma|em|são|tenho|anos|het|een|niet|ik|zijn"
)


def detect_language(text: str, last: str, likeliest: str) -> str:
    """Gives a text's language as "en", "zh" or `OTHER`.

    It gives `last` if the text has no sign of another, as a number or a name has none. If the
    voice's `likeliest` language is another, a text must show that it is English.
    """
    words = _LATIN_WORD.findall(text)
    num_han = len(re.findall(HAN, text))
    num_lowercase = sum(word.islower() for word in words)
    num_english = sum(bool(_ENGLISH.fullmatch(word.lower())) for word in words)
    if (others := _OTHER_SCRIPT.findall(text)) and len(others) >= num_english:
        return OTHER
    # Chinese borrows names and terms as they are, so those are no sign of English.
    if num_han and (num_han > 2 * num_lowercase + num_english or re.search("[。，！？：]", text)):
        return "zh"
    # A capital is a sign of a name, as in El Paso, anywhere but at the start.
    common = [word.lower() for n, word in enumerate(words) if not n or word.islower()]
    num_foreign = sum(bool(_FOREIGN.fullmatch(word)) for word in common)
    has_accent = not "".join(common).isascii()
    if num_foreign > num_english and (num_foreign > 1 or has_accent):
        return OTHER
    is_surely_english = any(map(_ONLY_ENGLISH.fullmatch, common))
    if has_accent and not is_surely_english and likeliest not in ("en", "zh"):
        return OTHER
    if last in ("en", "zh"):
        return "en" if num_english or num_lowercase or num_han else last
    has_enough = num_english > (0 if likeliest == "en" else 1) and not num_foreign
    return "en" if is_surely_english or has_enough else last
