"""Damages real samples. KNOCKON_TEST_FUZZ=N runs N times as many examples, from a fresh seed."""

import copy
import os

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from knockon.errors import KnockonError

TIMES = int(os.environ.get("KNOCKON_TEST_FUZZ") or 0)
_ODD = [
    *"\0\t\r\n \"'`\\/()[]{}<>|&;$#*~=:,.-+@%é²٣\ufeff\u2028\x0c\x85\ud800\udcff",
    *("\r\n", "\x1b[31m", "..", "-1", "0", "1e999", "NaN", "null", "9" * 5000, "a/" * 3000),
    "[" * 2000,
]
ODD = st.sampled_from(_ODD)
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, -1, 1.5, 10**30, 1e308, float("inf"), "", "x"]) | ODD,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ODD, inner, max_size=2),
    max_leaves=3,
)


def fuzz(examples, **strategies):
    chosen = settings(
        max_examples=examples * (TIMES or 1),
        derandomize=not TIMES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(**strategies)(test))


@st.composite
def mangled(draw, *samples):
    """One of the texts, with a few pieces cut, repeated or replaced."""
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        at, other = draw(st.integers(0, len(text))), draw(st.sampled_from(samples))
        start = draw(st.integers(0, len(other)))
        piece = draw(ODD | st.sampled_from(["", other[start : start + 30]]))
        text = text[:at] + piece + text[at + draw(st.sampled_from([0, 0, 1, 5, 40, 10**6])) :]
    return text


@st.composite
def reshaped(draw, *documents):
    """One of the JSON documents, with a few members dropped, mangled or replaced."""
    document = copy.deepcopy(draw(st.sampled_from(documents)))
    for _ in range(draw(st.integers(1, 2))):
        if members := list(_members(document)):
            holder, key = members[draw(st.integers(0, len(members) - 1))]
            how = draw(st.sampled_from(["replace", "mangle", "drop"]))
            if how == "drop":
                del holder[key]
            elif how == "mangle" and isinstance(holder[key], str):
                holder[key] = draw(mangled(holder[key]))
            else:
                holder[key] = draw(VALUES)
    return document


def attempt(read):
    """What `read` gives and `None`, or `None` and the words of its refusal."""
    try:
        return read(), None
    except KnockonError as error:
        return None, str(error)


def saved(text):
    """The bytes of a file, which a lone surrogate makes invalid UTF-8."""
    return text.encode(errors="surrogatepass")


def as_on_windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


def is_plain(text):
    """Whether `as_on_windows` changes nothing but the way in which it is saved."""
    return "\r" not in text and "\ufeff" not in text


def _members(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _members(value[key])
