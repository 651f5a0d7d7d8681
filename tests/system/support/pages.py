"""Reads the Markdown of the manual: its code blocks, links and anchors."""

import collections
import dataclasses
import re

import harness

FENCE = re.compile(r"^ *(?P<fence>```+|~~~+)(?P<language>.*)\n(?P<text>(?s:.*?))^ *(?P=fence)$",
                   re.M)
HEADING = re.compile(r"^#+ (.*)$", re.M)


@dataclasses.dataclass
class Block:
    line: int
    language: str
    text: str
    file: str | None  # from a sentence before the block that ends in "as `FILE`:"


def every():
    return [harness.SOURCE / "README.md", *sorted(harness.SOURCE.glob("docs/**/*.md"))]


def name(page):
    return str(page.relative_to(harness.SOURCE))


def blocks(text):
    for match in FENCE.finditer(text):
        before = text[:match.start()]
        file = re.search(r"\bas\s`([^`]+)`:\n\n\Z", before)
        yield Block(before.count("\n") + 1, match["language"], match["text"], file and file[1])


def prose(text):
    return FENCE.sub("", text)


def links(text):
    """The targets of inline links and of link definitions."""
    text = re.sub(r"`[^`]*`", "code", prose(text))
    return re.findall(r"\]\(([^)\s]*)", text) + re.findall(r"^\[[^]]+\]: *(\S+)", text, re.M)


def anchors(text):
    """As GitHub makes them of the headings."""
    seen = collections.Counter()
    for heading in HEADING.findall(prose(text)):
        heading = re.sub(r"\]\([^)]*\)", "", heading)
        anchor = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1
