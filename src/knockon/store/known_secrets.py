"""Finds known secrets in text: whole, or in the pieces that shortening leaves of them."""

import re
from collections.abc import Iterator
from itertools import takewhile
from operator import eq

SHORTEST_SECRET = 8
CUT = r"(?:\.\.\.|…|\[\d{1,9} chars\])"
"""What pytest, vitest, jest, unittest and Knockon put in the place of text that they leave out."""

Span = tuple[int, int]

# Text is sampled at every third character, so each piece of eight holds a whole sample.
_SAMPLE, _STRIDE = 6, 3
_SAMPLES = re.compile(rf".{{{_SAMPLE}}}", re.DOTALL)
_MAX_SAMPLES = 100_000
_MAX_TRIES = 8
_SHORTEST_END = 4
_LONGEST_WORD = 13
_LONGEST_PLAIN_PIECE = 20
_CUTS = re.compile(CUT)
_CUT_BEFORE = re.compile(rf"(?:{CUT}|(?:^|\s)[-+] )\Z")
_CUT_AFTER = re.compile(rf"{CUT}|\Z")
_RUN = re.compile(r"[^\s_./:-]{8,}")
_PLAIN = re.compile(r"[\W_]*(?:[A-Z]?[a-z]+|[A-Z]+|\d+)?[\W_]*")
_NAME = re.compile(r"[a-z_-]{1,20}")
_REST_OF_PATH = re.compile(r"[\w/-]{0,200}+\.(?:pyi?|[jt]sx?|go|rs|java|rb|md)\b")
_WORDS = re.compile(r"[a-z]*(?:[A-Z][a-z]{2,})*|[A-Z]+|\d+")


class KnownSecrets:
    """An index of secrets. A search may run beside `add`, and is no slower for their number.

    A piece of one counts if it looks random, is long, or borders on a cut. Words alone do not.
    """

    def __init__(self) -> None:
        self._in_pieces: dict[str, bool] = {}
        self._by_sample: dict[str, tuple[str, ...]] = {}
        self._heads: set[str] = set()
        self._tails: set[str] = set()

    def add(self, secret: str, *, in_pieces: bool) -> None:
        if secret in self._in_pieces or len(secret) < SHORTEST_SECRET:
            return
        in_pieces = in_pieces and len(self._by_sample) + len(secret) < _MAX_SAMPLES
        self._in_pieces[secret] = in_pieces
        starts = range(len(secret) - _SAMPLE + 1 if in_pieces else _STRIDE)
        alone = (secret,)
        for sample in {secret[start : start + _SAMPLE] for start in starts}:
            self._by_sample[sample] = self._by_sample.get(sample, ()) + alone
        if in_pieces:
            self._heads.update(secret[:n] for n in range(_SHORTEST_END, SHORTEST_SECRET))
            self._tails.update(secret[-n:] for n in range(_SHORTEST_END, SHORTEST_SECRET))

    def find(self, text: str) -> list[Span]:
        """Where `text` holds any, in order. Places with at most a cut between them are joined."""
        if not self._in_pieces:
            return []
        spans: list[Span] = []
        for start, end in sorted([*self._pieces(text), *self._short_ends(text)]):
            if spans and (start <= spans[-1][1] or _CUTS.fullmatch(text, spans[-1][1], start)):
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        return spans

    def _pieces(self, text: str) -> Iterator[Span]:
        known = self._by_sample.keys()
        if all(known.isdisjoint(_SAMPLES.findall(text, start)) for start in (0, _STRIDE)):
            return
        covered = 0
        for at in range(0, len(text), _STRIDE):
            if at + _SAMPLE > covered and text[at : at + _SAMPLE] in known:
                for span in self._around(text, at):
                    covered = max(covered, span[1])
                    yield span

    def _around(self, text: str, at: int) -> Iterator[Span]:
        """Yield the pieces that include the sample at `at`."""
        sample = text[at : at + _SAMPLE]
        for secret in self._by_sample[sample]:
            offset = -1
            for _ in range(_MAX_TRIES):
                offset = secret.find(sample, offset + 1)
                if offset < 0:
                    break
                before = text[max(at - offset, 0) : at]
                start = at - _shared(before[::-1], secret[:offset][::-1])
                end = at + _shared(text[at : at + len(secret)], secret[offset:])
                if _is_in_a_name(text, start, end):
                    continue
                is_whole = end - start == len(secret)
                if is_whole or (self._in_pieces[secret] and _reveals(text, start, end, secret)):
                    yield start, end

    def _short_ends(self, text: str) -> Iterator[Span]:
        """Yield the first or last few characters of a secret, where they border on a cut."""
        for cut in _CUTS.finditer(text):
            start, end = cut.span()
            for size in range(_SHORTEST_END, SHORTEST_SECRET):
                head, tail = text[max(start - size, 0) : start], text[end : end + size]
                if head in self._heads and _is_value(head, text[start - size - 1 : start - size]):
                    yield start - len(head), start
                if tail in self._tails and _is_value(tail, text[end + size : end + size + 1]):
                    yield end, end + len(tail)


def _shared(one: str, other: str) -> int:
    """How many characters the two have in common at their start."""
    return sum(takewhile(bool, map(eq, one, other)))


def _is_value(piece: str, neighbour: str) -> bool:
    """A plain word, as in `test...`, is part of a value only next to a quotation mark."""
    return neighbour in ("'", '"') or not _PLAIN.fullmatch(piece)


def _is_in_a_name(text: str, start: int, end: int) -> bool:
    """Whether plain words are part of a source file's or a test's name.

    A password for development is often the project's name. A mark there would only give it away.
    """
    is_named = text.endswith("test_", 0, start) or _REST_OF_PATH.match(text, end) is not None
    return is_named and _NAME.fullmatch(text, start, end) is not None


def _reveals(text: str, start: int, end: int, secret: str) -> bool:
    piece = text[start:end]
    if len(piece) < SHORTEST_SECRET:
        return False
    if len(piece) > _LONGEST_PLAIN_PIECE:
        return True
    if any(not _WORDS.fullmatch(run) for run in _RUN.findall(piece)):
        return True
    is_head = secret.startswith(piece) and _CUT_AFTER.match(text, end) is not None
    if is_head and end == len(text):  # The text may have been clipped, or just end in a word.
        return len(piece) > _LONGEST_WORD or not _PLAIN.fullmatch(piece)
    return is_head or _CUT_BEFORE.search(text, max(start - 20, 0), start) is not None
