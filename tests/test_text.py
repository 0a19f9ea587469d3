import io

import pytest

from knockon.text import as_text, clip, counted, first_lines, listed, one_line, text_stream

WORDS = "café = 'naïve'\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    content = WORDS.encode(encoding)

    assert as_text(content) == WORDS
    assert text_stream(io.BytesIO(content), content[:4]).read() == WORDS.replace("\r", "")


def test_a_stray_byte_is_replaced_unless_the_reader_is_strict():
    assert as_text(b"caf\xe9") == "caf\ufffd"
    with pytest.raises(UnicodeDecodeError):
        as_text(b"caf\xe9", errors="strict")


def test_what_is_shortened_says_so():
    assert [clip("abcde", 5), clip("abcdef", 5), one_line(" a\n b  cdef", 5)] == [
        "abcde",
        "abcd…",
        "a b …",
    ]
    assert [listed("abc"), listed("abcd"), listed("ab", total=1500)] == [
        "a, b, c",
        "a, b, c and 1 more",
        "a, b and 1,498 more",
    ]
    assert [first_lines("ab", 2), first_lines("abc", 2)] == [["a", "b"], ["a", "b", "and 1 more"]]
    assert [counted(n, "file") for n in (0, 1, 1200)] == ["0 files", "1 file", "1,200 files"]
