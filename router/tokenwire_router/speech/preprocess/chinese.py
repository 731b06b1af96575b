"""Verbalizes Chinese numbers. The rules rewrite what wetext misreads, and it does the rest."""

from tokenwire_router.speech.preprocess.boundaries import HAN
from tokenwire_router.speech.preprocess.rewrites import Match, Rewrites, any_of, number_words

_DIGITS = str.maketrans("0123456789", "零一二三四五六七八九")
_NUMBER = r"\d+(?:\.\d+)?"
_RANGE = r" ?[-–—~～] ?"
_MEASURE = "[个次位只本张件条台辆天周岁倍种份杯瓶名人家项行页遍篇部场块元]|小时|分钟|秒|公[里斤]"
_LABEL = (
    "验证码|密码|取件码|[号编代]码|邮编|房间?号?|[编单账帐卡尾工学]号|分机号?|电话|热线|拨打"
    "|航班|端口号?"
)
_UNITS = {
    "GB": "G B",
    "MB": "兆",
    "W": "瓦",
    "V": "伏",
    "mAh": "毫安时",
    "m²": "平方米",
    "㎡": "平方米",
    "ms": "毫秒",
    "min": "分钟",
    "°F": "华氏度",
}
_SIGNS = {
    "+": "加",
    "×": "乘",
    "x": "乘",
    "*": "乘",
    "÷": "除以",
    "=": "等于",
    "<": "小于",
    ">": "大于",
    "≤": "小于等于",
    "≥": "大于等于",
    "≈": "约等于",
}


def _digit_by_digit(match: Match) -> str:
    return match[0].translate(_DIGITS)


def _phone_number(match: Match) -> str:
    return _digit_by_digit(match).replace("一", "幺").replace("-", " ")


def _version(match: Match) -> str:
    parts = match[0].split(".")
    return "点".join(number_words(n, "zh") if len(n) == 2 else n.translate(_DIGITS) for n in parts)


def _price(match: Match) -> str:
    """Reads a price as it is spoken, in 块, 毛 and 分."""
    cents = match["cents"].ljust(2, "0").translate(_DIGITS)
    yuan, jiao, fen = int(match["yuan"]), cents[0], cents[1]
    if jiao == fen == "零":
        return f"{yuan}元"
    whole = f"{'两' if yuan == 2 else number_words(f'{yuan}元', 'zh')[:-1]}块" if yuan else ""
    if jiao == "零":
        return f"{whole}{'零' * bool(yuan)}{fen}分"
    return f"{whole}{jiao}" if yuan and fen == "零" else f"{whole}{jiao}毛{fen.strip('零')}"


verbalize_chinese = Rewrites(
    (r"\s+", " "),
    (rf"(?<=\d) (?={HAN}|[%℃°])|(?<={HAN}) (?=[-$¥￥]?\d)", ""),
    (r"(?<=\d),(?=\d{3}(?!\d))", ""),
    (r"(?<=\d)％", "%"),
    (r"〜", "～"),
    # Numbers that name a thing, and count nothing
    (
        r"(?<![\d.-])(?:[48]00-\d{3,4}-\d{3,4}|0\d{2,3}-\d{7,8}|1\d\d[- ]\d{4}[- ]\d{4})(?!\d)",
        _phone_number,
    ),
    (r"(?:(?<=拨打)|(?<=热线)|(?<=电话))[是为：:]?\d{3,}(?![\d.]|[个次分元])", _phone_number),
    (
        rf"({_LABEL})([是为：: ]*[A-Z]*)(\d{{3,}})(?!\d|\.\d|{_MEASURE}|[间年万亿多平])",
        lambda m: m[1] + m[2] + m[3].translate(_DIGITS),
    ),
    (
        r"(?<![\d.])\d{3,4}(?=房间|室|号房)|(?<![\d.:/-])0\d+(?![\d.:/月日号点时分秒-])",
        _digit_by_digit,
    ),
    (r"(?<![\d.])\d+(?:\.\d+){2,}", _version),
    # Ranges, signs and units
    (rf"({_NUMBER})%?{_RANGE}({_NUMBER})%", r"\1%到\2%"),
    (rf"(\d(?:℃|°C|[年月日号点元])?){_RANGE}(?=-?{_NUMBER}(?:℃|°C))", r"\1到"),
    (rf"(\d[年月日号点元]){_RANGE}(?=\d)|(\d) ?[–—～] ?(?=\d)", r"\1\2到"),
    (rf"(?<![\dA-Za-z])[-−](?={_NUMBER}(?:到-?{_NUMBER})?(?:℃|°C|摄氏度|度))", "零下"),
    (rf"(?<=\d) ?({any_of(*_SIGNS)}) ?(?=\d)", lambda m: _SIGNS[m[1]]),
    (rf"(?<=\d) ?({any_of(*_UNITS)})(?![A-Za-z])", lambda m: _UNITS[m[1]]),
    (r"(?<![\d/])24/7(?![\d/])", "全天候"),
    (r"(?<![\d/.])(\d\.\d)/(5|10)(?![\d/])分?", r"\1分，满分\2分"),
    (r"[¥￥](?P<yuan>\d{1,8})\.(?P<cents>\d\d?)(?![\d万亿千])元?", _price),
    (r"(?<![\d.])(?P<yuan>\d{1,8})\.(?P<cents>\d0)元", _price),
    (rf"[¥￥]({_NUMBER}[万亿]?)元?", r"\1元"),
    (r"(?<=[\d元块])/(?=[年月天人次个件斤]|小时)", "每"),
    (rf"(第\d+){_RANGE}(?=\d)", r"\1到第"),
    (r"(?<=第)2(?![\d.])|(?<=月)2(?=[日号])", "二"),
    (rf"(?<![\d.A-Za-z/:~-])2(?={_MEASURE}|点(?!\d+[^\d分]))", "两"),
    # What follows a number decides how it is read: 2024年, 2个.
    (
        rf"(?:(?:(?<![A-Za-z])[-+]|[$€£¥￥])?\d+(?:[-.,:/~]\d+)*(?:%|℃|°C|[a-z/]+|{HAN}{{1,2}})?)+",
        lambda span: number_words(span[0], "zh"),
    ),
)
