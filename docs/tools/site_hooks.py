"""Lets the site follow the manual's links to files outside `docs/`, as a checkout does.

The README becomes the front page. Any other such file gets a page under `source/`.
"""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_DOCS = Path(__file__).resolve().parents[1]
_ROOT = _DOCS.parent
_PAGES_AT_THE_ROOT = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")
# The group is the file of a link that is no URL. A code block matches whole, and so is skipped.
_LINK = re.compile(r"```.*?```|(?<=\]\()([^)#:]+)(?=[)#])", re.S)


def on_files(files: Files, config: Any) -> Files:
    pages = [*(_ROOT / name for name in _PAGES_AT_THE_ROOT), *_DOCS.rglob("*.md")]
    linked = {target for page in pages for target in _targets(page)}
    for path in sorted({*pages, *linked}):
        if not path.is_relative_to(_DOCS):
            files.append(File.generated(config, _place(path), content=_as_page(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    place = page.file.src_uri
    if place.startswith("source/"):
        return markdown
    folder = _ROOT if page.file.generated_by else (_DOCS / place).parent

    def moved(link: re.Match[str]) -> str:
        if link[1] is None:
            return link[0]
        return os.path.relpath(_place((folder / link[1]).resolve()), Path(place).parent)

    return _LINK.sub(moved, markdown)


def _targets(page: Path) -> list[Path]:
    links = _LINK.findall(page.read_text(encoding="utf-8"))
    return [(page.parent / link).resolve() for link in links if link]


def _place(path: Path) -> str:
    """Where a file of the checkout stands in the site."""
    if path.is_relative_to(_DOCS):
        return path.relative_to(_DOCS).as_posix()
    if path.parent == _ROOT and path.suffix == ".md":
        return "index.md" if path.name == "README.md" else path.name.lower()
    return f"source/{path.relative_to(_ROOT).as_posix()}.md"


def _as_page(path: Path) -> str:
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.is_file())
        return f"# {path.relative_to(_ROOT)}\n\n" + "".join(f"#{_as_page(f)}" for f in files)
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    return f"# {path.relative_to(_ROOT)}\n\n````text\n{text}\n````\n\n"
