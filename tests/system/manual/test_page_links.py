"""Every relative link and anchor in the README and under docs/ leads somewhere."""

import pages


def broken_links(page):
    for link in pages.links(page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (
                not anchor or anchor in pages.anchors(target.read_text()))):
            yield link


def test_links_resolve():
    assert [(pages.name(page), link) for page in pages.every() for link in broken_links(page)] == []


def test_the_readme_lists_every_page():
    readme, *others = pages.every()
    listed = pages.links(readme.read_text())
    assert [name for name in map(pages.name, others) if name not in listed] == []


def test_a_broken_link_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `log`'s room\n## Again\n## Again\n```\n# Code\n```\n")
    page = tmp_path / "page.md"
    page.write_text("# Top\n[a](other.md#the-logs-room) [b](other.md#again-1) [c](#top) `[d](e)`\n"
                    "[f](gone.md) [`g`\nh](other.md#code) [i](#bottom)\n\n[j]: lost.md\n")
    assert list(broken_links(page)) == ["gone.md", "other.md#code", "#bottom", "lost.md"]
