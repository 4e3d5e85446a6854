"""The manual's links, and the README's table of its pages."""

import re
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
README = REPOSITORY / "README.md"
MANUAL = sorted(REPOSITORY.glob("docs/**/*.md"))


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


@cache
def anchors_of(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_in(page, text):
    """Yield the file and the anchor of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [README, *MANUAL, *REPOSITORY.glob("examples/*/README.md")]
    links = [(page, *link) for page in pages for link in links_in(page, prose_of(page))]
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert links
    assert broken == []


def test_the_readme_lists_every_page():
    table = prose_of(README).partition("## Manual")[2]
    assert sorted(target for target, _ in links_in(README, table)) == MANUAL
