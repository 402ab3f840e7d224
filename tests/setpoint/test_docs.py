"""The manual against the code."""

import re
import textwrap

import pytest

from intent.files.documents import read_cluster, read_intents
from setpoint.cli.commands.bench import _benchmarks
from setpoint.control.pins import check_pin
from setpoint.reference import knobs as knob_reference
from setpoint.reference import request_fields as field_reference
from tests.support.manual import PAGES, ROOT, blocks, name_of

PACKAGES = ("enforcers", "engine", "intent", "planner", "setpoint", "tui")


def links(page):
    """The file and the anchor of each link within the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def test_the_page_of_knobs_is_up_to_date():
    assert (ROOT / "docs/reference/knobs.md").read_text() == knob_reference.page() + "\n"


def test_the_page_of_request_fields_is_up_to_date():
    assert (ROOT / "docs/reference/request-fields.md").read_text() == field_reference.page() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_page_is_in_an_index():
    indexes = [page for page in PAGES if page.name == "README.md"]
    listed = {target for index in indexes for target, _ in links(index)}
    assert [name_of(page) for page in PAGES if page not in listed] == ["README.md"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_source_file_that_a_page_names_exists(page):
    paths = re.findall(rf"`((?:{'|'.join(PACKAGES)}|tests)/[\w/]*(?:/|\.\w+))`", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_page_that_the_source_names_exists():
    source = "".join(file.read_text() for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", source))
    assert named and named <= set(map(name_of, PAGES))


def test_every_intent_in_the_manual_is_valid():
    files = [block for page in PAGES for block in blocks(page, "yaml") if "kind: Intent" in block]
    intents = [intent for file in files for intent in read_intents(file.encode(), "page")]
    assert "chat" in [intent.name for intent in intents]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_cluster_file_or_part_of_one_is_valid(page):
    for block in blocks(page, "yaml"):
        if re.match(r"(links|workers|planner):", block):
            block = "spec:\n" + textwrap.indent(block, "  ")
        if block.startswith("spec:"):
            block = "apiVersion: setpoint/v1\nkind: Cluster\n" + block
        if re.search("^kind: Cluster", block, re.MULTILINE):
            read_cluster(block.encode(), page.name, check_pin)


def test_every_benchmark_is_in_their_index():
    indexed = re.findall(r"^\| `setpoint bench (\S+)`", (ROOT / "docs/benchmarks/README.md").read_text(), re.MULTILINE)
    assert sorted(indexed) == sorted(_benchmarks())
