"""The manual against the code."""

import re
import textwrap
from pathlib import Path

import pytest

from intent.files.documents import read_cluster, read_intents
from setpoint.cli.commands.bench import _benchmarks
from setpoint.control.pins import check_pin
from setpoint.reference import knobs as knob_reference
from setpoint.reference import request_fields as field_reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_page_of_knobs_is_up_to_date():
    assert (ROOT / "docs/reference/knobs.md").read_text() == knob_reference.page() + "\n"


def test_the_page_of_request_fields_is_up_to_date():
    assert (ROOT / "docs/reference/request-fields.md").read_text() == field_reference.page() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_intent_in_the_manual_is_valid():
    blocks = [block for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    intents = [intent for block in blocks if "kind: Intent" in block for intent in read_intents(block.encode(), "page")]
    assert "chat" in [intent.name for intent in intents]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_cluster_file_or_part_of_one_is_valid(page):
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
        if re.match(r"(links|workers|planner):", block):
            block = "spec:\n" + textwrap.indent(block, "  ")
        if block.startswith("spec:"):
            block = "apiVersion: setpoint/v1\nkind: Cluster\n" + block
        if re.search("^kind: Cluster", block, re.MULTILINE):
            read_cluster(block.encode(), page.name, check_pin)


def test_every_benchmark_is_in_their_index():
    indexed = re.findall(r"^\| `setpoint bench (\S+)`", (ROOT / "docs/benchmarks/README.md").read_text(), re.MULTILINE)
    assert sorted(indexed) == sorted(_benchmarks())
