"""The manual's pages, as a Markdown parser reads them."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

TOP = Path(__file__).parents[2]
PAGES = [TOP / "README.md", TOP / "CONTRIBUTING.md", TOP / "CHANGELOG.md"]
PAGES += sorted(TOP.glob("docs/*.md"))


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str

    @property
    def name(self):
        """The page, and how the block begins."""
        return f"{self.page}: {' '.join(self.text.split())}"

    def __str__(self):
        return self.name[:50]

    def commands(self):
        """In a `console` block, each comes with the lines that it prints."""
        if self.language == "console":
            parts = (part.splitlines() for part in re.split(r"^\$ ", self.text, flags=re.M)[1:])
            return [(command, shown) for command, *shown in parts]
        if self.language == "sh":
            return [(each, []) for each in re.split(r"(?<![|\\])\n(?=\S)", self.text.strip())]
        return []


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def _inline(page, *kinds):
    return [each for token in _tokens(page) for each in token.children or () if each.type in kinds]


def blocks(*languages):
    return [
        Block(page.stem, token.info, token.content)
        for page in PAGES
        for token in _tokens(page)
        if token.type in ("fence", "code_block") and token.info in (languages or [token.info])
    ]


def block(beginning):
    (found,) = (each for each in blocks() if each.name.startswith(beginning))
    return found


def spans(page):
    return [token.content for token in _inline(page, "code_inline")]


def links(page):
    tokens = _inline(page, "link_open", "image")
    return [token.attrs.get("href") or token.attrs["src"] for token in tokens]


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    titles = (tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def assert_shows(output, shown):
    """The lines are there, in order. `…` stands for any text, and ids may have other numbers."""
    remaining = iter(output.splitlines())
    for line in shown:
        pattern = re.escape(line.strip()).replace("…", ".*")
        pattern = re.sub(r"\b([af])\d+\b", r"\1\\d+", pattern)
        if line.strip() != "…":
            assert any(re.fullmatch(pattern, each.strip()) for each in remaining), (line, output)
