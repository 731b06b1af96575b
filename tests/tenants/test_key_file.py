import pytest

from tokenwire_router.runtime.key_file import assign_tenants, parse_key_file


def tenants(text, *flags, encoding="utf-8"):
    return assign_tenants(flags, parse_key_file(text.encode(encoding)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_keys_names_and_comments(encoding, line_end):
    lines = [
        "# Équipe",
        " sk-1\talice  # a laptop",
        "",
        "sk-2\u00a0alice",
        "sk#3 Zoe\u0308",
        "abc #",
    ]
    assert tenants(line_end.join(lines), encoding=encoding) == {
        "sk-1": "alice",
        "sk-2": "alice",
        "sk#3": "Zoë",
        "abc": "key-ba7816bf8f01",  # as the manual's sha256sum gives it
    }


def test_only_a_sole_unnamed_key_is_the_default_tenant():
    assert tenants("sk-1  # laptop\nsk-1", "sk-1") == {"sk-1": "default"}
    assert tenants("sk-1 alice", "sk-1") == {"sk-1": "alice"}
    assert len({*tenants("sk-1", "sk-2").values(), "default"}) == 3


def test_a_later_key_takes_over_a_fingerprint():
    assert set(tenants("abc\nnew key-ba7816bf8f01").values()) == {"key-ba7816bf8f01"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nobody\n", "holds no key"),
        ("\nsecret alice smith", "line 2 has more than a key and a tenant"),
        ("secret ../alice", "line 1 has a tenant that is not"),
        ("secret " + "a" * 61, "line 1 has a tenant that is not"),
        ("alice sk-secret", "line 1 has a key in the tenant's place"),
        ("“secret” alice", "not printable ASCII"),
        ("secret alice\nsecret bob", "line 2 gives an earlier key another tenant"),
        ("secret alice\nother secret", "also a key"),
        ("secret alice\nother Alice", "differ only in case"),
        ("secret Default", "differ only in case"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_a_key(text, words):
    with pytest.raises(ValueError, match=words) as refusal:
        tenants(text)
    assert "secret" not in str(refusal.value)
