import pytest

from tui.widgets.table import matches


@pytest.mark.parametrize(
    ("query", "found"), [("", True), ("MET chat", True), ("chat !met", False), ("!", True), (".*", False), ("[", False)]
)
def test_a_filter_is_words_and_no_pattern(query, found):
    assert matches(query, "chat ✓ met") is found
