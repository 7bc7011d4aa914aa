"""The manual's examples run, its links lead somewhere, and every public name has a docstring."""

import ast
import inspect
import os
import re
import sys
from urllib.parse import unquote, urlsplit

import pytest

import objsmith
from objsmith.frozen import cached_property
from support.machines import X86
from support.tools import ROOT, need_module, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?P<indent> *)```(?P<language>\w*).*\n(?P<code>(?:.*\n)*?)(?P=indent)```$", re.M)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")


def script_of(page):
    """Return the page's Python blocks as one script, each on the lines that it has in the page."""
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        if block["language"] in ("python", "py"):
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += re.sub(f"(?m)^{block['indent']}", "", block["code"])
    return script


def run_examples(page, folder, status=0):
    script = folder / f"{page.name}.py"
    script.write_text(script_of(page), "utf-8")
    return run(sys.executable, script, cwd=folder, status=status, env=os.environ | {"PYTHONPATH": str(ROOT)})


@pytest.mark.skipif(not X86.is_host, reason="the examples run x86-64 code")
@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    assert "Warning" not in run_examples(page, tmp_path).stderr


def test_a_failing_example_is_reported_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n```text\nprose\n```\n- item\n  ```python\n  assert x == 2\n  ```\n")
    assert re.search(r"line 9\b.*AssertionError", run_examples(page, tmp_path, status=1).stderr, re.S)


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """GitHub's names for the page's headings."""
    headings = re.findall(r"^#+ +(.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in LINK.findall(re.sub(r"`[^`]*`", "", prose_of(page))):
        url = urlsplit(link)
        goal = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and goal.suffix == ".md"
        if not url.scheme and (not goal.exists() or (has_anchor and url.fragment not in anchors_of(goal))):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `a` b\n[1](page.md#the-a-b) [2](#c) [`3`](gone.md) `f[4](x)` [5](https://example.org/x)\n")
    assert list(broken_links(page)) == ["#c", "gone.md"]


def public_names(module, prefix=""):
    """Yield the dotted name and the value of all that a module offers."""
    own = (name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__)
    for name in getattr(module, "__all__", None) or [name for name in own if not name.startswith("_")]:
        value = getattr(module, name)
        yield prefix + name, value
        if inspect.ismodule(value):
            yield from public_names(value, f"{prefix}{name}.")


def has_docstring(value):
    """A class must have written its own: NamedTuple makes one up, and a base class lends one."""
    if inspect.isclass(value):
        return bool(ast.get_docstring(ast.parse(inspect.getsource(value)).body[0]))
    return bool(inspect.getdoc(value))


def is_ours(value):
    home = getattr(value, "__module__", None) or ""
    return (inspect.isclass(value) or inspect.isroutine(value)) and home.startswith("objsmith")


def methods_of(cls):
    for name, member in inspect.getmembers(cls):
        if not name.startswith("_") and (isinstance(member, property | cached_property) or is_ours(member)):
            yield name, member


def test_public_names_have_docstrings():
    checked = {}
    for name, value in public_names(objsmith):
        if inspect.ismodule(value) or is_ours(value):
            checked[name] = value
        if inspect.isclass(value) and is_ours(value):
            checked |= {f"{name}.{method}": member for method, member in methods_of(value)}
    samples = ["link", "cfi.offset", "ObjectWriter.function", "Module.closed", "exportdata.Encoder.editing"]
    assert set(samples) <= set(checked)
    assert [name for name, value in checked.items() if not has_docstring(value)] == []


def test_the_api_page_is_current_and_lists_every_public_name():
    need_module("griffe")
    from tools import build_api_page

    page = build_api_page.PAGE.read_text("utf-8")
    assert page == build_api_page.render(), "run: python tools/build_api_page.py"
    headings = {heading.removeprefix("objsmith.") for heading in re.findall(r"^#+ `(.*)`", page, re.M)}
    assert [name for name, _ in public_names(objsmith) if name not in headings] == []
