import ast
import re
from pathlib import Path

import pytest

from unisono import _core

STUB = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
SCOPES = {"_core": (STUB, _core)} | {
    node.name: (node, getattr(_core, node.name))
    for node in STUB.body
    if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
}


def public(names):
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("scope", SCOPES)
def test_the_stub_has_the_names_and_parameters_of_the_binding(scope):
    stub, real = SCOPES[scope]
    declared = {
        node.target.id if isinstance(node, ast.AnnAssign) else node.name: node
        for node in stub.body
        if isinstance(node, ast.AnnAssign | ast.FunctionDef | ast.ClassDef)
    }
    assert public(declared) == public(vars(real))
    for name in public(declared):
        if signatures := getattr(getattr(real, name), "__nb_signature__", None):
            arguments = declared[name].args
            expected = [
                one.arg for one in arguments.args + arguments.kwonlyargs if one.arg != "self"
            ]
            assert re.findall(r"(?:\(|, )(\w+): ", signatures[0][0]) == expected, name
