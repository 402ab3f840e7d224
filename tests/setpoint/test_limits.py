"""The page of limits against the code. Each row ends in a comment that names, in order, where its numbers are set."""

import importlib
import re

import pytest

from tests.support.manual import ROOT

PAGE = (ROOT / "docs/reference/limits.md").read_text()
ROWS = [row.split(" | ") for row in PAGE.splitlines() if re.match(r"\| .* \| .*\d.* \| ", row)]
UNITS = {"": 1, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30, " days": 86400}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0][2:40])
def test_a_stated_limit_is_the_one_in_force(row):
    numbers = re.findall(r"(\d+(?:,\d{3})*)( [KMG]iB| days)?", row[1])
    places = [place.partition(":") for place in re.search(r"<!-- (.*) -->", row[2])[1].split()]
    in_force = [eval(name, vars(importlib.import_module(module))) for module, _, name in places]
    assert [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in numbers] == in_force


@pytest.mark.parametrize("module", ["engine.gateway.limits", "setpoint.api.limits"])
def test_every_limit_of_a_port_is_stated(module):
    names = filter(str.isupper, vars(importlib.import_module(module)))
    assert [name for name in names if f"{module}:{name} " not in PAGE] == []
