from tui.palette import Command, ranked


def test_the_palette_puts_the_very_name_before_longer_and_scattered_ones():
    commands = [Command(name, "", "") for name in ("parallel-agents", "plans-b", "plans", "links")]
    assert [each.name for each in ranked(" PLANS", commands)] == ["plans", "plans-b", "parallel-agents"]
