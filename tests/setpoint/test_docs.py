"""The manual against the code."""

import re
from pathlib import Path

import pytest

from intent.documents import read_intents
from setpoint import knob_reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_page_of_knobs_is_up_to_date():
    assert (ROOT / "docs/knobs.md").read_text() == knob_reference.page() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
