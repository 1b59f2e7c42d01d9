"""The links, anchors and repository paths in README.md and docs/ exist, and its reference tables match the code."""

import re
from pathlib import Path

import pytest

from model.artifacts.feature_schema import get_feature_names
from model.artifacts.manifest import Manifest
from model.profiles.entry_format import ENTRY_KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PACKAGES = ("benchmarks", "deploy", "model", "offline", "streams", "tests", "tripcast")
DIRECTORIES = (*PACKAGES, ".ci", "docs", "examples", "schemas")
FENCED_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)


def list_anchors(page):
    """The anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", FENCED_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", FENCED_BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


def find_missing_paths(page):
    """Checks paths under DIRECTORIES, `python -m` modules of PACKAGES, and the names of source and build files."""
    text = re.sub(r"\]\([^)]*\)|\w+://\S+", "", page.read_text())
    missing_paths = []
    for word in re.findall(r"[\w.*/~-]+", text):
        path = word.rstrip(".")
        if "/" in path and path.split("/")[0] in DIRECTORIES:
            patterns = [path]
        elif re.fullmatch(r"\w[\w./-]*\.(py|yml|example\.toml)|[\w-]+\.txt", path):
            patterns = [path, *(f"{directory}/**/{path}" for directory in DIRECTORIES)]
        else:
            continue
        if not any(any(ROOT.glob(pattern)) for pattern in patterns):
            missing_paths.append(path)
    for module in re.findall(r"python -m ([\w.]+)", text):
        path = ROOT.joinpath(*module.split("."))
        if module.startswith(PACKAGES) and not (path.with_suffix(".py").exists() or (path / "__main__.py").exists()):
            missing_paths.append(module)
    return missing_paths


def read_architecture_table(first_header):
    """The cells of each body row of the table in architecture.md whose header starts with `first_header`."""
    blocks = (ROOT / "docs/architecture.md").read_text().split("\n\n")
    (table,) = [block for block in blocks if block.startswith(f"| {first_header}")]
    return [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_anchor_and_repository_path_exists(page):
    assert find_broken_links(page) + find_missing_paths(page) == []


def test_broken_references_are_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, c\n[valid](#a-b-c) [external](https://example.org/gone.py) [file](gone.md)\n"
        "[anchor](page.md#comment)\n"
        "`model/engine.py`, `lhrm.py`, `model/gone/`, `gone.py` and docs/gone.md.\n"
        "```sh\n# comment\npython -m benchmarks.api && python -m benchmarks.gone\n```\n"
    )
    assert find_broken_links(page) == ["gone.md", "page.md#comment"]
    assert find_missing_paths(page) == ["model/gone/", "gone.py", "docs/gone.md", "benchmarks.gone"]


def test_the_architecture_page_lists_every_feature_in_column_order():
    rows = read_architecture_table("group")
    assert {group.strip("`"): re.findall(r"`(\w+)`", names) for group, _, names in rows} == get_feature_names()


def test_the_architecture_page_lists_every_entry_kind_with_its_limit():
    documented = [(name.strip("`"), int(limit.split(",")[0])) for name, _, limit in read_architecture_table("kind")]
    assert documented == [(kind.name, kind.recent_limit) for kind in ENTRY_KINDS]


def test_the_architecture_page_lists_every_manifest_field():
    documented = [name for names, _ in read_architecture_table("manifest") for name in re.findall(r"`(\w+)`", names)]
    assert documented == list(Manifest.__struct_fields__)
