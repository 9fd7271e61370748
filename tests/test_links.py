"""Every relative link in the README, the changelog and the docs leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from harness.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them: lower case, without punctuation, and with a number for a heading that repeats."""
    headings = (re.sub(r"\]\(.*?\)", "", each) for each in re.findall(r"^#+ +(.*?) *$", prose(page), re.MULTILINE))
    counts = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def leads_somewhere(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if url.fragment and target.suffix == ".md":
        return target.exists() and unquote(url.fragment) in anchors(target)
    return target.exists()


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    links = re.findall(r"(?:\]\(|^\[[^\]]+\]: +)([^\s)]+)", text, re.MULTILINE)
    return [link for link in links if not leads_somewhere(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# What `on_run`'s hook does\n## Twice\n## Twice\n```bash\n# comment\n```\n")
    good = ["#top", "other.md", "other.md#what-on_runs-hook-does", "other.md#twice-1", "https://example.com/#x"]
    bad = ["#twice", "gone.md", "gone.md#top", "other.md#top", "other.md#twice-2", "other.md#comment"]
    page = tmp_path / "page.md"
    page.write_text("# Top\n`[code](ignored.md)`\n" + "\n".join(f"[a `b`]({link})" for link in good + bad))
    assert broken_links(page) == bad
