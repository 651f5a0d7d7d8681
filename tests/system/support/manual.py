"""The examples in the manual's page on frameworks, so that tests run what a user would paste."""

import re

import harness


def examples(heading, language):
    """The code blocks in that language of the section with that heading."""
    text = (harness.SOURCE / "docs/frameworks.md").read_text()
    section = re.search(rf"^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", text, re.M | re.S)[1]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.M | re.S)
