"""A program that turns HTML on stdin into Markdown on stdout. Its argument is the page's URL.

It runs apart from the agent since some pages take minutes to parse, and a thread cannot be stopped.
"""

import sys
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_UNREAD = ("script", "style", "template", "svg", "iframe", "title")


def to_markdown(html: str, url: str) -> str:
    page = BeautifulSoup(html, "html.parser")
    title = " ".join(page.title.get_text().split()) if page.title else ""
    for tag in page.find_all(_UNREAD):
        tag.extract()
    _resolve_links(page, url)
    converter = MarkdownConverter(heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False)
    try:
        text = converter.convert_soup(page)
    except RecursionError:
        text = page.get_text("\n", strip=True)
    return f"{title}\n\n{text.strip()}".strip()


def _resolve_links(page: BeautifulSoup, url: str) -> None:
    """Make links absolute so that the model can fetch them, and drop inline data, which would fill its context."""
    with suppress(ValueError):
        url = urljoin(url, str(page.base.get("href", ""))) if page.base else url
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in page.find_all(name):
            link = str(tag.get(attribute, "")).strip()
            tag[attribute] = ""
            if link and not link.lower().startswith(("data:", "javascript:", "#")):
                with suppress(ValueError):
                    tag[attribute] = urljoin(url, link)


if __name__ == "__main__":
    sys.stdout.buffer.write(to_markdown(sys.stdin.buffer.read().decode(), sys.argv[1]).encode(errors="replace"))
