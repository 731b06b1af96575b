"""Verbalizes English money and units: each sign becomes a word after its number."""

import re

from tokenwire_router.speech.preprocess.rewrites import Match, Rewrites, any_of, pad_with_spaces

AMOUNT = r"(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)"


def _parse_names(table: str) -> dict[str, tuple[str, str]]:
    """Each sign's singular and plural, from rows such as "ft=foot/feet" and "h|hr=hour*"."""
    names = {}
    for row in table.split(","):
        signs, name = row.strip().split("=")
        one, _, many = name.partition("/")
        for sign in signs.split("|"):
            names[sign] = one.replace("*", ""), many or one.replace("*", "s")
    return names


_CURRENCIES = _parse_names(
    """$=dollar*, US$|USD=US dollar*, CA$|C$|CAD=Canadian dollar*, A$|AU$|AUD=Australian dollar*,
    NZ$|NZD=New Zealand dollar*, HK$|HKD=Hong Kong dollar*, S$|SGD=Singapore dollar*,
    R$|BRL=real/reais, MX$|MXN=Mexican peso*, €|EUR=euro*, £|GBP=pound*, ¥|JPY=yen,
    CN¥|CNY|RMB=yuan, ₹|INR|Rs|Rs.=rupee*, ₩|KRW=won, ₽=ruble*, CHF=Swiss franc*, ₿|BTC=bitcoin"""
)
_SUBUNITS = {
    "dollar": ("cent", "cents"),
    "euro": ("cent", "cents"),
    "pound": ("penny", "pence"),
    "rupee": ("paisa", "paise"),
}
_MAGNITUDES = {"k": "thousand", "m": "million", "b": "billion", "t": "trillion"}
# Those that wetext lacks. It reads the ones in WETEXT_UNIT.
_UNITS = _parse_names(
    """¢=cent*, m=meter*, mi=mile*, yd=yard*, nm=nanometer*, µm|μm=micrometer*, g=gram*, L=liter*,
    mL=milliliter*, tbsp|Tbsp=tablespoon*, tsp=teaspoon*, fl oz=fluid ounce*, gal=gallon*,
    s|sec|secs=second*, min|mins=minute*, h|hr|hrs=hour*, yr|yrs=year*, ns=nanosecond*,
    µs|μs=microsecond*, V=volt*, kV=kilovolt*, W=watt*, MW=megawatt*, GW=gigawatt*, mA=milliamp*,
    mAh=milliamp hour*, Wh=watt hour*, dB=decibel*,
    kHz=kilohertz, kcal=kilocalorie*, px=pixel*,
    kbps|Kbps=kilobit* per second, Mbps=megabit* per second, Gbps=gigabit* per second,
    kB=kilobyte*, KiB=kibibyte*, MiB=mebibyte*, GiB=gibibyte*, TiB=tebibyte*, fps=frame* per second,
    rpm=revolution* per minute, bpm=beat* per minute, kph=kilometer* per hour,
    sq ft|sq. ft|ft²=square foot/square feet, m²|㎡|sq m=square meter*,
    km²=square kilometer*,
    cm²=square centimeter*, m³=cubic meter*, cm³=cubic centimeter*, ℃=degree* Celsius,
    ℉=degree* Fahrenheit"""
)
_PER = _parse_names(
    """s|sec|second=second, min|minute=minute, h|hr|hour=hour, day=day, night=night, wk|week=week,
    mo|month=month, yr|year=year, kg=kilogram, lb=pound, L=liter, gal=gallon, person=person,
    user=user, seat=seat, unit=unit, share=share, mile=mile, km=kilometer, kWh=kilowatt hour"""
)

WETEXT_UNIT = (
    r"(?:(?:thousand|million|billion|trillion|[kcm]m|[km]g|ml|lbs?|oz|ft|mph|[KMGT]B|[MG]?Hz"
    r"|kWh?|ms)\b|°[CF]?|%)"
)
UNIT = rf"(?:{WETEXT_UNIT}|{any_of(*_UNITS)}(?![\w'’]))"
CURRENCY = rf"(?<![A-Za-z]){any_of(*_CURRENCIES)}"
_MAGNITUDE = r"(?:[kKmMbBT]|[bmt]n| (?:thousand|million|billion|trillion))\b"
_NOT_A_NOUN = r"(?:an?|and|or|of|in|on|at|to|for|per|is|was|each|off|from|with|by|that)\b"


def _inflect(names: tuple[str, str], amount: str, match: Match) -> str:
    """Chooses a unit's singular or plural. It is singular for one, and in "a five dollar bill"."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    describes = re.search(r"\b[Aa]n? $", before) and re.match(rf" (?!{_NOT_A_NOUN})[a-z]", after)
    return names[amount != "1" and not describes]


def _with_commas(amount: str) -> str:
    """Groups an amount's digits, so that 1250 cannot be taken for a year."""
    return re.sub(r"^[1-9]\d{3,}", lambda m: f"{int(m[0]):,}", amount)


def _money(match: Match) -> str:
    """Reads an amount of money, with its magnitude or its cents."""
    names, amount = _CURRENCIES[match["sign"]], _with_commas(match["amount"])
    if size := match["size"]:
        size = size.strip() if size[0] == " " else _MAGNITUDES[size[0].lower()]
        return f"{amount} {size} {_inflect(names, size, match)}"
    whole, _, cents = amount.partition(".")
    coins = _SUBUNITS.get(names[0].split()[-1])
    if len(cents) != 2 or not coins:
        return f"{amount} {_inflect(names, amount, match)}"
    parts = [f"{whole or 0} {_inflect(names, whole, match)}"] * (
        whole not in ("", "0") or cents == "00"
    )
    if int(cents):
        parts.append(f"{int(cents)} {_inflect(coins, str(int(cents)), match)}")
    return " and ".join(parts)


def _measure(match: Match) -> str:
    return f"{_with_commas(match[1])} {_inflect(_UNITS[match[2]], match[1], match)}"


verbalize_measures = Rewrites(
    (rf"(?<![\w.])({AMOUNT}(?:{_MAGNITUDE})?) ?({CURRENCY})(?! ?\d|\w)", r"\2\1"),
    (rf"(?<!\S)-(?={CURRENCY}\d)", "minus "),
    (
        rf"(\d(?: ?{UNIT}|[kKM]| [a-z]+)?) ?/ ?({any_of(*_PER)})\b(?!/)",
        lambda m: f"{m[1]} per {_PER[m[2]][0]}",
    ),
    (
        rf"(?P<sign>{CURRENCY}) ?(?P<amount>{AMOUNT})(?P<size>{_MAGNITUDE})?",
        lambda m: pad_with_spaces(_money(m), m),
    ),
    (r"""\b(\d)['’′] ?(\d\d?)(?:["”″]|'')""", r"\1 foot \2"),
    (r"\b(\d+h) ?(\d+)m\b", r"\1 \2min"),
    (r"\b(\d+)m ?(\d+s)\b", r"\1min \2"),
    (rf"(?<![\w.-])({AMOUNT})([kM]|bn)\b", lambda m: f"{m[1]} {_MAGNITUDES[m[2][0].lower()]}"),
    (
        rf"(?<![\w.])({AMOUNT}) ?({any_of(*_UNITS)})"
        r"(?![\w'’]|\.\w|(?<= [A-Z])\.? [A-Z\d]|-[a-z]{2})",
        _measure,
    ),
)
