"""MkDocs hooks that make pages which were written for a checkout work on the site.

The README becomes the home page, a linked file from outside docs/ is copied in, and equations
become MathML, which browsers draw without a script.
"""

import html
import os
import posixpath
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from markdown import Extension, Markdown
from markdown.preprocessors import Preprocessor
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

LINK = re.compile(r"(?<=\]\()(?!\w+:|#)[^)#\s]+")
MATH_FENCE = re.compile(r"^```math\n(.*?)^```", re.DOTALL | re.MULTILINE)
EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> None:
    docs, root = Path(config.docs_dir), Path(config.config_file_path).parent
    home = root / "README.md"

    def place(target: Path) -> str:
        """A file's address on the site. One that is missing is left for MkDocs to report."""
        if target == home:
            return "index.md"
        if target.is_relative_to(docs) or not target.is_file():
            return os.path.relpath(target, docs)
        uri = f"checkout/{target.relative_to(root).as_posix()}"
        if uri not in files.src_uris:
            files.append(File.generated(config, uri, abs_src_path=str(target)))
        return uri

    def relinked(page: Path) -> str:
        here = posixpath.dirname(place(page)) or "."

        def moved(link: re.Match[str]) -> str:
            return posixpath.relpath(place(Path(os.path.normpath(page.parent / link[0]))), here)

        return LINK.sub(moved, page.read_text(encoding="utf-8"))

    for page in docs.rglob("*.md"):
        files.src_uris[page.relative_to(docs).as_posix()].content_string = relinked(page)
    files.append(File.generated(config, "index.md", content=relinked(home)))


class Fences(Preprocessor):
    """Turns GitHub's fence for an equation into what the site knows."""

    def run(self, lines: list[str]) -> list[str]:
        return MATH_FENCE.sub(r"$$\n\1$$", "\n".join(lines)).split("\n")


class WithFences(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.preprocessors.register(Fences(md), "fences", 40)  # before the fences are read


def on_config(config: MkDocsConfig) -> None:
    config.markdown_extensions.append(WithFences())


def on_page_content(content: str, **_: Any) -> str:
    def mathml(found: re.Match[str]) -> str:
        tag, latex = found[1], html.unescape(found[2]).replace("{aligned}", "{align*}")
        drawn = convert(latex, display="block" if tag == "div" else "inline")
        if unknown := re.search(r"\\[a-zA-Z]+", drawn):
            raise ValueError(f"{unknown[0]} cannot be drawn, in the equation {latex}")
        return f'<{tag} class="equation">{drawn}</{tag}>'

    return EQUATION.sub(mathml, content)
