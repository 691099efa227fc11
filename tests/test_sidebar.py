"""The sidebars list every page once, and the site check detects the faults that it claims to."""

import json
import re
import runpy
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
NBS = ROOT / "nbs"
PAGES = sorted(
    {
        path.relative_to(NBS).as_posix().removesuffix(".py")
        for pattern in ["*.ipynb", "*.qmd", "*.qmd.py"]
        for path in NBS.rglob(pattern)
        if ".ipynb_checkpoints" not in path.parts
    }
)
WEBSITE = yaml.safe_load((ROOT / "_quarto.yml").read_text())["website"]
SIDEBARS = WEBSITE["sidebar"]


def list_pages(entry, pages):
    """Expand a sidebar entry as Quarto does: a path, `directory/*`, or `directory/**/!(a|b)*`."""
    if isinstance(entry, list):
        return [page for item in entry for page in list_pages(item, pages)]
    if isinstance(entry, dict):
        return list_pages(entry["contents"], pages)
    if match := re.fullmatch(r"(.+/)\*\*/!\((.+)\)\*\.ipynb", entry):
        pattern = rf"{match[1]}(.+/)?(?!{match[2]})[^/]*\.ipynb"
        return [page for page in pages if re.fullmatch(pattern, page)]
    return [p for p in pages if fnmatchcase(p, entry) and p.count("/") == entry.count("/")]


def test_sidebar_lists_every_page_once():
    counts = Counter(list_pages(SIDEBARS, PAGES))
    assert len(PAGES) > 100 and not {page: counts[page] for page in PAGES if counts[page] != 1}


def test_navigation_bar_links_to_every_sidebar():
    items = [item for entry in WEBSITE["navbar"]["left"] for item in entry.get("menu", [entry])]
    for item, sidebar in zip(items, SIDEBARS, strict=True):
        assert item["text"] == sidebar["title"] and item["href"] in list_pages(sidebar, PAGES)


def test_new_notebook_is_listed_unless_its_directory_is_new():
    directories = {Path(page).parent.as_posix() for page in PAGES if page.endswith(".ipynb")}
    expected = [f"{directory}/99_new.ipynb" for directory in directories - {"."}]
    assert sorted(list_pages(SIDEBARS, [*expected, "unlisted/00_new.ipynb"])) == sorted(expected)


CHAPTERS = [
    page
    for sidebar in SIDEBARS
    for entry in sidebar["contents"]
    if isinstance(entry, dict) and re.match(r"[IVX]+\. ", entry["section"])
    for page in list_pages(entry, PAGES)
]


def test_course_has_chapters():
    assert len(CHAPTERS) >= 35


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_chapter_opens_with_goals_prerequisites_and_running_example(chapter):
    cells = json.loads((NBS / chapter).read_text(encoding="utf-8"))["cells"]
    # The site drops everything but the title and the summary from the first cell.
    text = "\n".join(
        "".join(cell["source"]) if cell["cell_type"] == "markdown" else "<code cell>"
        for cell in cells[1:]
    )
    opening, first_section, *_ = re.split(r"^## ", text, flags=re.MULTILINE)
    callout = r'^::: \{\.callout-note title="([^"]+)"\}\n(.+?)^:::$'
    callouts = dict(re.findall(callout, opening, flags=re.MULTILINE | re.DOTALL))
    assert list(callouts) == ["What you will learn", "What you need first"]
    assert re.search(r"\]\(.+\.(ipynb|qmd)", callouts["What you need first"])
    assert first_section.startswith("Running example") and "<code cell>" in first_section


@pytest.mark.parametrize(
    "html, expected",
    [
        ("", None),
        ('<a class="sidebar-link" href="./page.html">', "listed 2 times"),
        ('<a href="#eq-missing">', "no anchor"),
        ('<span class="quarto-unresolved-ref">?eq-missing</span>', "not resolved"),
        ("<strong>?@eq-missing</strong>", "not resolved"),
        ("<p>{#eq-misplaced}</p>", "not resolved"),
        ("<p>:::</p>", "not resolved"),
    ],
)
def test_site_check_reports_fault(html, expected, tmp_path):
    check = runpy.run_path(str(ROOT / "scripts" / "check_site.py"))
    path = tmp_path.resolve() / "page.html"
    path.write_text(f'<a class="sidebar-link" href="./page.html"></a>{html}')
    faults = list(check["iterate_faults"](path, {path: check["Page"](path)}))
    assert [expected in fault for fault in faults] == [True] if expected else not faults
