"""Multipart forms, as clients send them."""

import pytest

from tokenwire_router.api.http.form import parse_form
from tokenwire_router.errors import Failure, Kind

CONTENT_TYPE = "multipart/form-data; boundary=b"


def body_of(*parts):
    opening = b"--b\r\nContent-Disposition: form-data; "
    return b"".join(opening + part + b"\r\n" for part in parts) + b"--b--\r\n"


def test_repeated_fields_keep_their_order_and_a_file_keeps_its_bytes():
    sound = bytes(range(256)) * 1000 + b"\r\n--"
    body = body_of(
        b'name="include[]"\r\n\r\nword',
        b'name="file"; filename="Jos\xe9.wav"\r\n\r\n' + sound,
        b'name="include[]"\r\n\r\n',
        b'name="include[]"\r\n\r\nsegment',
    )
    form = parse_form(CONTENT_TYPE, body)
    assert [part.text for part in form["include[]"]] == ["word", "", "segment"]
    assert [part.data for part in form["file"]] == [sound]


def test_a_field_is_utf_8_unless_it_names_a_charset():
    labelled = b'name="a"\r\nContent-Type: text/plain; charset=ISO-8859-1\r\n\r\nZo\xeb'
    form = parse_form(CONTENT_TYPE, body_of(b'name="a"\r\n\r\nZo\xc3\xab', labelled))
    assert [part.text for part in form["a"]] == ["Zoë", "Zoë"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "Unexpected end"),
        (body_of(b'name="a"\r\n\r\ntext')[:-9], "Unexpected end"),
        (body_of(b'filename="a"\r\n\r\n'), "has no name"),
        (body_of(*[b'name="a"\r\n\r\n'] * 65), "limit of 64 parts"),
        (body_of(b'name="a"; filename="%b"\r\n\r\n' % (b"x" * 8192)), "headers of 8 KiB"),
        (body_of(b'name="a"\r\nContent-Transfer-Encoding: base64\r\n\r\nSGk='), "'base64' is not"),
        (body_of(b'name="a"\r\n\r\nZo\xeb'), "'a' is not 'utf-8' text"),
        (body_of(b'name="a"\r\nContent-Type: a/b; charset=klingon\r\n\r\nHi'), "'klingon'"),
        (body_of(b'name="a"\r\nContent-Type: a/b; charset=punycode\r\n\r\nHi-'), "'punycode'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_form_is_refused_with_the_cause(body, cause):
    with pytest.raises(Failure, match=cause) as refusal:
        _ = parse_form(CONTENT_TYPE, body)["a"][0].text
    assert refusal.value.kind is Kind.INVALID


def test_a_form_needs_a_boundary():
    with pytest.raises(Failure, match="boundary"):
        parse_form("multipart/form-data", body_of(b'name="a"\r\n\r\n'))
