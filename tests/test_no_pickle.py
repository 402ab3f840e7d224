"""Nothing from a socket or a file becomes code."""

import ast
import re
from pathlib import Path

from tests.test_packaging import PACKAGES, ROOT

UNPICKLERS = re.compile(
    r"(_?pickle|cloudpickle|dill|joblib|marshal|shelve|multiprocessing)(\..*)?"
    r"|.*\.(ProcessPoolExecutor|allow_pickle|pickle_fallback)|(torch|torch\.jit|numpy|np)\.load|eval|exec"
)


def names(source):
    """Whatever the code imports or calls, and the options that it does not switch off."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Call():
                yield ast.unparse(node.func)
            case ast.keyword() if ast.unparse(node.value) != "False":
                yield f".{node.arg}"


def offences(source):
    return sorted(filter(UNPICKLERS.fullmatch, names(source)))


def test_no_module_uses_anything_that_unpickles():
    files = [path for package in PACKAGES for path in Path(ROOT, package).rglob("*.py")]
    assert {str(path): found for path in files if (found := offences(path.read_text()))} == {}


def test_the_search_knows_each_way_in():
    source = "import pickle as p; from torch import load; np.load(f, allow_pickle=True); f(pickle_fallback=False)"
    assert offences(source) == [".allow_pickle", "np.load", "pickle", "torch.load"]
