import ast
import importlib
from pathlib import Path

import ssluq


def test_the_experiments_import_public_names_alone():
    private = set()
    for path in (Path(__file__).parents[2] / "experiments").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ssluq"):
                module = importlib.import_module(node.module)
                is_listed = node.module.removeprefix("ssluq.") in ssluq.__all__
                public = getattr(module, "__all__", dir(module) if is_listed else ())
                private |= {f"{node.module}.{n.name}" for n in node.names if n.name not in public}
    assert private == {"ssluq.cli.main.main"}  # The command itself.
