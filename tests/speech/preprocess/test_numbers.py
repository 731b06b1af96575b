"""The readings are model-labelled."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.speech.preprocess.reading import spoken, table

QUANTITIES = """
    12 cats and 3.14 dogs => twelve cats and three point one four dogs
    Just 1,234 left => Just one thousand two hundred and thirty four left
    1250 units => one thousand two hundred and fifty units
    2024 chairs => two thousand and twenty four chairs
    The total is 1750 => The total is one thousand seven hundred and fifty
    The year is 1750 => The year is seventeen fifty
    Set it to 1000 => Set it to one thousand
    5 000 or 10\u202f500 => five thousand or ten thousand five hundred
    0.50 => zero point five zero
    She is #1, he is 21st. => She is number one, he is twenty first.
    COVID-19, B2B and １２ => COVID-nineteen, B two B and twelve
    Use 1.2.3 or Python 3.11 => Use one dot two dot three or Python three point eleven
    5M views, 10k likes => five million views, ten thousand likes
    24/7 and 50/50 => twenty four seven and fifty fifty
    4.5/5 => four point five out of five
    Rated 4/5 => Rated four out of five
    2/3 of it => two thirds of it
    1 1/2 or 2½ or ¾ => one and a half or two and a half or three quarters
    2 1/4 tsp and 1/2 lb => two and a quarter teaspoons and one half pound
    5-7% or 20–25% => five to seven percent or twenty to twenty five percent
    40〜50, 40 ～ 50 or 5% ~ 7% => forty to fifty, forty to fifty or five percent to seven percent
    500-1000 users => five hundred to one thousand users
"""
MONEY = """
    $3.50, $0.99 or £5.00 => three dollars and fifty cents, ninety nine cents or five pounds
    $5 million, up 50% => five million dollars, up fifty percent
    $5k to $2.5M => five thousand dollars to two point five million dollars
    Left: -$1 => Left: minus one dollar
    $1500 => one thousand five hundred dollars
    $10, US$ 7 => ten dollars, seven US dollars
    $5-$10 => five dollars to ten dollars
    $5-10 million => five to ten million dollars
    1.234,56 € => one thousand two hundred and thirty four euros and fifty six cents
    a $5 bill => a five dollar bill
    $19.99/month => nineteen dollars and ninety nine cents per month
    50¢, ₹500 => fifty cents, five hundred rupees
    USD 20, CA$15, 3 GBP => twenty US dollars, fifteen Canadian dollars, three pounds
"""
UNITS = """
    Drive 5 km to 12 Elm Dr. => Drive five kilometers to twelve Elm Dr.
    2 m, 5 min, 30s, 1h => two meters, five minutes, thirty seconds, one hour
    2 tbsp, 5V, 60W => two tablespoons, five volts, sixty watts
    9 Mbps, 2000 mAh => nine megabits per second, two thousand milliamp hours
    80 sq ft, 9 m², 8 kHz => eighty square feet, nine square meters, eight kilohertz
    a 5 min walk at 6 km/h => a five minute walk at six kilometers per hour
    5'11" => five foot eleven
    4K, 5G and 12 W 5th St => four K, five G and twelve W fifth St
"""
DATES = """
    Jan. 5, 2027 => January fifth, twenty twenty seven
    5 March 1905 => the fifth of March nineteen oh five
    2024-03-05 at 10:30 am => March fifth, twenty twenty four at ten thirty AM
    25/12/2024 => the twenty fifth of December twenty twenty four
    3-4-2027 => three slash four slash twenty twenty seven
    due on 3/14 => due on March fourteenth
    due on 3/4 => due on three slash four
    03/04/2027 => three slash four slash twenty twenty seven
    03/14/2027 or 4/4/27 => March fourteenth, twenty twenty seven or April fourth, twenty seven
    We meet at 5 p.m. Bring tea. => We meet at five PM. Bring tea.
    At 5 p.m. Ann left. => At five PM Ann left.
    It is 5 p.m. EST, 10 p.m. London time => It is five PM EST, ten PM London time
    on 3/4 of days => on three quarters of days
    May 5-7, Mon-Fri, 9am-5pm => May fifth to seventh, Monday to Friday, nine AM to five PM
    2023-24 => twenty twenty three to twenty four
    The 1990s, 1990-1995 => The nineteen nineties, nineteen ninety to nineteen ninety five
    In 2024 sales rose => In twenty twenty four sales rose
    in her 30s => in her thirties
    14:00 => fourteen hundred
"""
IDENTIFIERS = """
    Call 555-0132 => Call five five five, zero one three two
    4155550132 => four one five five five five zero one three two
    415.555.0132 => four one five, five five five, zero one three two
    (415) 555-0132 => four one five, five five five, zero one three two
    +44 20 7946 => plus four four, two zero, seven nine four six
    Call 911, ext. 204 => Call nine one one, extension two zero four
    Call 100 people => Call one hundred people
    Your code for Acme is 482913 => Your code for Acme is four eight two nine one three
    4821 is your PIN => four eight two one is your PIN
    #100234 => number one zero zero two three four
    DC 20500 => DC two zero five zero zero
    0042 ends in 1234 => zero zero four two ends in one two three four
    It ends in 2027 => It ends in twenty twenty seven
    AB12CD => A B one two C D
    401(k) => four oh one k
"""
SIGNS = """
    2 + 2 = 4 => two plus two equals four
    Solve $2x + 3 = 9$. => Solve two x plus three equals nine.
    $$2x-3=9$$ or $5$ => two x minus three equals nine or five
    $2x, $5 or 6$ => two dollars x, five dollars or six dollars
    5 < 3 x 4 => five less than three times four
    2^10, 2**3, 1e-5 => two to the power of ten, two cubed, ten to the minus five
    ~5 w/ R&D => about five with R and D
    C++ &amp; C# => C plus plus and C sharp
    Henry VIII in Chapter IV of World War II => Henry the Eighth in Chapter four of World War two
    Henry Lee read Type Info => Henry Lee read Type Info
    № 9 has 20 ㎡ => Number nine has twenty square meters
    I told Mary I would => I told Mary I would
    See <|end_content|> => See <|end_content|>
"""
ADDRESSES = """
    https://example.com/v2?id=7 => example dot com slash v two question mark id equals seven
    a.io/~b#c => a dot io slash tilde b hash c
    john.doe42@example.com => john dot doe forty two at example dot com
    See (www.a-b.org/). => See (a dash b dot org).
    10.0.0.1:8080 => ten dot zero dot zero dot one port eighty eighty
    请访问example.com/a。 => 请访问example 点 com 斜杠 a。
"""
CHINESE = """
    GPT-4的价格是¥1,299。 => GPT-四的价格是一千二百九十九元。
    2024年3月5日我花3.5元买了2个，排第2名。 => 二零二四年三月五日我花三点五元买了两个，排第二名。
    验证码是482913，房间号是1203 => 验证码是四八二九一三，房间号是一二零三
    房间120平方米 => 房间一百二十平方米
    请拨打400-820-1234 => 请拨打四零零 八二零 幺二三四
    我用iPhone 15 Pro Max。 => 我用iPhone 十五 Pro Max。
    共¥199.50，找¥2.05和¥0.55 => 共一百九十九块五，找两块零五分和五毛五
    今天-5℃，明天-5~3℃ => 今天零下五摄氏度，明天零下五到三摄氏度
    Code 2 次 => Code 两次
    第 2 次是12次 => 第二次是十二次
    2月2日读第2-3章 => 二月二日读第二到第三章
    售价$19/月 => 售价十九美元每月
    有40〜50个 => 有四十到五十个
    解$2x + 3 = 9$吧 => 解二x + 三等于九吧
    涨了5-7% => 涨了百分之五到百分之七
    版本3.10.2 => 版本三点十点二
    3 x 4 = 12 对吗 => 三乘四等于十二对吗
"""


@pytest.mark.parametrize(
    ("written", "said"),
    [
        row
        for rows in (QUANTITIES, MONEY, UNITS, DATES, IDENTIFIERS, SIGNS, ADDRESSES, CHINESE)
        for row in table(rows)
    ],
)
def test_text_is_read_as_a_person_would(written, said):
    assert spoken(written) == [said]


def test_nothing_is_verbalized_if_that_is_turned_off():
    text = "Pay $3.50 & see example.com by 5/6."
    assert spoken(text, normalize=False) == [text]


def test_a_bare_number_is_in_the_language_of_what_came_before():
    assert spoken("答案是什么？42") == ["答案是什么？", "四十二"]
    assert spoken("42") == ["forty two"]
    assert spoken("42", languages=["zh"]) == ["四十二"]


@pytest.mark.parametrize(
    "text",
    ["Il a 25 ans.", "Ich habe 3 Äpfel.", "У меня 5 книг.", "今日は3月5日です。", "मेरे पास 5 हैं"],
)
def test_another_language_is_left_as_written(text):
    assert spoken(f"{text}\n\n42.\n\nIt is 5.")[1:] == ["42.", "It is five."]
    assert spoken(text) == [text]


def test_foreign_words_and_names_do_not_change_the_language():
    assert spoken("El Paso had 3 pros and con men.") == ["El Paso had three pros and con men."]
    assert spoken("The word 你好 has 2 parts.") == ["The word 你好 has two parts."]


def test_only_the_models_languages_are_verbalized():
    assert spoken("It is 5. 有5个。", languages=["en"]) == ["It is five.", "有5个。"]
    assert spoken("It is 5.", languages=["de"]) == ["It is 5."]
    assert spoken("42. It is the 5th.", languages=["hi", "en"])[-1].endswith("the fifth.")
    assert spoken("Mere paas 5 hain", languages=["hi", "en"]) == ["Mere paas 5 hain"]


@pytest.mark.parametrize(
    "text", ["Mam 5 lat i to jest to, że.", "Saya punya 5 buku.", "Aku ada 5 to.", "42"]
)
def test_with_a_voice_of_unknown_language_digits_stay_unless_the_text_is_english(text):
    said = spoken(f"{text}\n\nI have 3 apples.\n\nMám 5 jablek.", languages=["other", "en"])
    assert said[0].rstrip(".") == text.rstrip(".")
    assert said[1:] == ["I have three apples.", "Mám 5 jablek."]


def test_accents_and_spaces_may_be_typed_in_either_way():
    assert spoken("A cafe\u0301 on Jan.\xa05,\xa02027") == spoken("A café on Jan. 5, 2027")


FRAGMENTS = st.sampled_from(
    [
        *'0123456789$€¥%.,:/-+#()=^~@ xsem年个元"\\',
        "00",
        "May ",
        "am",
        "code ",
        "a.com",
        "½",
        " to ",
    ]
)


@settings(max_examples=300)
@given(st.lists(FRAGMENTS, max_size=24).map("".join), st.sampled_from(["It is ", "他说："]))
def test_no_digit_is_left_in_any_arrangement(text, lead):
    assert not any(character.isdecimal() for character in "".join(spoken(lead + text)))
