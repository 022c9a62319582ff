"""The site builds strictly, its reference is whole, and what the pages name exists."""

import html
import re
import shutil
import tomllib
from pathlib import Path

import pytest
from generate import write_reference

import qlstm_jax as qj
from qlstm_jax import cli, sklearn
from qlstm_jax.settings import Role, declarations
from qlstm_jax.tasks import TASKS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def build(config, out):
    """``mkdocs build --strict``. Only the full checks install it, so its tests are marked heavy."""
    from mkdocs.__main__ import cli as mkdocs

    flags = "--strict", "--config-file", str(config), "--site-dir", str(out)
    mkdocs(["build", *flags], standalone_mode=False)


def flags_of(parser):
    return set(parser._option_string_actions).union(*map(flags_of, parser.commands.values()))


def words(page):
    """A built page's text, without its navigation."""
    article = page.read_text(encoding="utf-8").partition("<article")[2].partition("</article>")[0]
    return html.unescape(re.sub(r"<.*?>", "", article, flags=re.DOTALL))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    build(ROOT / "mkdocs.yml", out := tmp_path_factory.mktemp("site"))
    return out


@pytest.mark.heavy
def test_the_generated_pages_are_fresh():
    texts = {page: page.read_text(encoding="utf-8") for page in PAGES}
    written = {page: text for page, text in texts.items() if write_reference.MARK in text}
    assert written == write_reference.pages(), "run: python scripts/generate/write_reference.py"


@pytest.mark.heavy
def test_the_reference_has_every_setting_and_every_flag(site):
    settings, commands = (words(site / f"reference/{n}.html") for n in ("settings", "commands"))
    declared = [one for kind in TASKS.values() for one in declarations(kind.settings).values()]
    declared = [one for one in declared if Role.DEFAULTS not in one.roles]
    assert [one.name for one in declared if f"{one.name}\n" not in settings] == []
    assert [one.name for one in declared if one.help not in settings] == []
    listed = {"--help", "-h", *re.findall(r"--[\w-]+", commands)}
    listed |= {f"--{no}{one.name.replace('_', '-')}" for one in declared for no in ("", "no-")}
    assert flags_of(cli.build_parser()) - listed == set()


@pytest.mark.heavy
def test_the_reference_has_every_public_name(site):
    from qlstm_jax import torch

    names = [f"qj.{name}" for name in qj.__all__ if name != "circuits"]
    names += [f"qj.circuits.{name}" for name in qj.circuits.__all__]
    names += [f"{module.__name__}.{name}" for module in (torch, sklearn) for name in module.__all__]
    names += [name for cls in (qj.Run, qj.Circuit) for name in vars(cls) if name[0] != "_"]
    page = words(site / "reference/python.html")
    assert [name for name in names if not re.search(rf"\b{name}\b", page)] == []
    assert not re.search(r"\b(bind|stepper)\(", page), "what the reference shows is promised"


@pytest.mark.heavy
def test_equations_are_drawn_and_can_be_searched_for(site):
    assert '<math xmlns="http://www.w3.org/1998/Math/MathML" display="block"' in (
        site / "model.html"
    ).read_text(encoding="utf-8")
    for page in PAGES[1:]:
        built = site / page.relative_to(ROOT / "docs").with_suffix(".html")
        assert not re.search(r"\$\S+\$|\\[a-z]{3}|```", words(built)), page
    assert "weight_decay" in (site / "search/search_index.json").read_text(encoding="utf-8")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("link", "builds"),
    [("docs/a.md#a", True), ("docs/b.md", False), ("docs/a.md#b", False), ("LICENCE", False)],
)
def test_a_broken_link_in_the_readme_fails_the_build(tmp_path, link, builds):
    from mkdocs.exceptions import Abort

    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.md").write_text("# A\n\n[Home](../README.md)")
    (tmp_path / "README.md").write_text(f"[Link]({link})")
    shutil.copy(ROOT / "scripts/generate/rendering.py", tmp_path)
    shutil.copy(ROOT / "mkdocs.yml", tmp_path / "real.yml")
    own = "INHERIT: real.yml\nnav: [index.md, a.md]\nhooks: [rendering.py]\nplugins: []\n"
    (tmp_path / "mkdocs.yml").write_text(own)
    try:
        build(tmp_path / "mkdocs.yml", tmp_path / "site")
    except Abort:
        assert not builds
    else:
        assert builds


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_flags_and_files_that_a_page_names_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = re.findall(r"(?<![\w/])(?:qlstm_jax|tests|scripts)/[\w./-]*\w", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    scripts = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("scripts/**/*.py"))
    known = flags_of(cli.build_parser()) | set(re.findall(r'"(--[\w-]+)"', scripts))
    known |= {"--signal", "--strict", "--install"}  # SLURM's, MkDocs's and Xcode's
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", prose)) - known == set()


def test_the_notebooks_link_to_pages_that_exist():
    text = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("notebooks/*.ipynb"))
    links = re.findall(r"\]\(\.\./(docs/[\w.-]+)", text)
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_the_citation_is_of_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = (ROOT / "CITATION.cff").read_text(encoding="utf-8").splitlines()
    assert f"version: {project['version']}" in lines
