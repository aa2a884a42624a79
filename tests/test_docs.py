"""Every relative link in the manual leads to a file, and every anchor to a heading in it."""

import re
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """As GitHub names them: a heading that repeats gains a number."""
    parsed, names = tokens(page), []
    for before, token in pairwise(parsed):
        if before.type == "heading_open":
            text = "".join(part.content for part in token.children)
            names.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    return {f"{name}-{n}" if n else name for name in names for n in range(names.count(name))}


def links(page):
    """Each relative link or picture: as written, its file and its anchor."""
    for part in (part for token in tokens(page) for part in token.children or ()):
        if (link := part.attrGet("href") or part.attrGet("src")) and not urlsplit(link).scheme:
            path, _, anchor = unquote(link).partition("#")
            yield link, (page.parent / path if path else page).resolve(), anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_the_readme_links_every_page():
    linked = {target for _, target, _ in links(ROOT / "README.md")}
    assert {page.resolve() for page in ROOT.glob("docs/*.md")} <= linked


def test_a_missing_file_picture_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `.und` file\n\n```sh\n# Comment\n```\n\n"
        "[a](#the-und-file) [b](page.md#comment) [c](gone.md) ![d](gone.png) `e[0](f)`"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md", "gone.png"]
