"""What `say` makes of a file's bytes."""

import io

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tokenwire_common.text_files import decode_text
from tokenwire_router.commands.connection import ClientError
from tokenwire_router.commands.text_input import read_text, split_text

ENGLISH = "“It’s a café…” — naïve, at €5.\nNext line.\n"
CHINESE = "你好，世界。今天是 2024 年。\n下一行。\n"


def read(data, encoding=None):
    return read_text(io.BytesIO(data), encoding)


@pytest.mark.parametrize("text", [ENGLISH, CHINESE])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_settles_the_encoding(text, encoding, caplog):
    assert read(("\ufeff" + text).replace("\n", "\r\n").encode(encoding)) == text
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_of_latin_letters_needs_no_mark(encoding):
    assert read(ENGLISH.encode(encoding)) == ENGLISH


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in (ENGLISH, "It’s fine.", "£5 and £10", "café")),
        *((text, "cp1252") for text in ("Où est la gare ?", "Grüße, Jörg", "¿Cómo estás?")),
        (CHINESE, "gb18030"),
        ("早上好", "gb18030"),
        ("東京へ行きます。", "cp932"),
        ("Привет, мир и все", "cp1251"),
    ],
)
def test_a_windows_code_page_is_detected_and_announced(text, encoding, caplog):
    assert read(text.encode(encoding)) == text
    assert f"as {encoding}." in caplog.text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in ("wait—no—yes", "Joyeux Noël à tous", "“Hi”", "well…ok")),
        ("Příliš žluťoučký kůň úpěl ďábelské ódy", "cp1250"),
        *((text, "cp1250") for text in ("Dzień dobry", "Děkuji, dobře", "Proszę, mówię. " * 50)),
        ("Teşekkür ederim, çok iyiyim.", "cp1254"),
        ("안녕하세요, 오늘 날씨가 좋습니다.", "cp949"),
        ("Мы идём домой, уже поздно.", "koi8-r"),
        ("今天天氣很好，我們去公園。", "big5"),
    ],
)
def test_a_weak_guess_is_refused_and_the_encoding_can_be_named(text, encoding):
    with pytest.raises(ClientError, match="Give its --encoding"):
        read(text.encode(encoding))
    assert read(text.encode(encoding), encoding) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
@example("Hi.\n")
@example("£5 and £10")
@example("L’été est déjà là.")
@example("# coding: gb18030\ncafé")
@example("sk-abc+AGEAYgBj-def")  # also valid UTF-7
@example("GIF89a is a format.")
@example("\x1b[32mGreen.\x1b[0m")
@example("a" * 300_000 + "é")
@settings(deadline=None)
def test_valid_utf_8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode()) == text


def test_a_named_encoding_wins():
    assert read(ENGLISH.encode("mac-roman"), "mac-roman") == ENGLISH


def test_old_line_ends_joined_files_and_colours():
    assert read("\ufeffOne.\r\ufeff\x1b[32mTwo.\x1b[0m\r\n\x1a".encode()) == "One.\nTwo.\n"


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        pytest.param(bytes(65 << 20), None, "limit of 64 MiB", id="too long"),
        (b"PK\x03\x04word/document.xml", None, "Save it as plain text"),
        (rb"{\rtf1 Hello}", None, "Save it as plain text"),
        (b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0", None, "not plain text"),
        ("Привет".encode("utf-16")[:-1], None, "Give its --encoding"),
        (b"\xef\xbb\xbfcaf\xe9", None, "Give its --encoding"),
        (b"One stray \0 byte", None, "not plain text"),
        (b"Hello", "klingon", "not the name of a text encoding"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, encoding, cause):
    with pytest.raises(ClientError, match=cause):
        read(data, encoding)


@pytest.mark.parametrize("unit", ["A paragraph. Of two.\n\n", "A sentence. ", "句子。", "x"])
def test_a_long_text_is_cut_at_its_largest_breaks(unit):
    text = unit * (250_000 // len(unit))
    parts = list(split_text(text))
    assert "".join(parts) == text and len(parts) == 3
    assert all(len(part) <= 100_000 and part.endswith(unit) for part in parts)


@pytest.mark.parametrize("fence", ["```", "~~~"])
def test_no_cut_lies_in_a_closed_code_block_and_an_open_one_is_kept(fence):
    text = f"Look.\n{fence}\n" + "code()\n" * 20_000
    assert list(split_text(f"{text}{fence}\nDone.")) == ["Look.\n\nDone."]
    assert "".join(split_text(text)).count("code()") == 20_000
