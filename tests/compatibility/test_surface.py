from tests.compatibility.surface import PINNED, facts


def test_nothing_that_a_program_could_rely_on_has_gone_or_become_required():
    pinned = set(PINNED.read_text().splitlines())
    assert {line.split()[0] for line in pinned} == {"setpoint", "control", "inference", "yaml", "python"}
    assert sorted(pinned - set(facts())) == []
