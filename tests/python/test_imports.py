"""The package's imports point one way. Those in functions or under TYPE_CHECKING count too."""

import ast
import graphlib
import importlib.util
import subprocess
import sys

from servers import ROOT

SOURCE = ROOT / "client/python"
# Each part may import those before it.
LAYERS = [
    "matlane._copying",
    "matlane._errors",
    "matlane._spelling",
    "matlane._schema",
    "matlane._signatures",
    "matlane._torch_modes",
    "matlane._arrays",
    "matlane._transport",
    "matlane._calls",
    "matlane._torch_autograd",
    "matlane._saved",
    "matlane._client",
    "matlane._private_server",
    "matlane._serve",
    "matlane._default_server",
    "matlane._evaluation",
    "matlane._torch_resident",
    "matlane._placement",
    "matlane._torch_compile",
    "matlane._pyg",
    "matlane.pyg",
    "matlane._export",
    "matlane._sharding",
    "matlane.ray",
    "matlane.aio",
    "matlane",
]
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (SOURCE / "matlane").rglob("*.py")
}


def imports_of(path):
    package = ".".join(path.parent.relative_to(SOURCE).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield name if (name := f"{base}.{alias.name}") in MODULES else base


GRAPH = {module: set(imports_of(path)) for module, path in MODULES.items()}


def test_there_is_no_cycle():
    assert "matlane._torch_autograd.function" in GRAPH["matlane._client"], "it is in a function"
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_no_part_imports_a_later_one():
    def layer(module):
        return LAYERS.index(".".join(module.split(".")[:2]))

    upward = [
        (module, other)
        for module, imported in GRAPH.items()
        for other in imported & MODULES.keys()
        if layer(other) > layer(module)
    ]
    assert not upward


def test_importing_the_package_loads_no_optional_library():
    program = "import sys, matlane; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=SOURCE, text=True).split()
    assert "matlane.aio" in loaded
    assert not {"torch", "scipy", "paddle", "ml_dtypes", "ray", "cryptography"} & set(loaded)


def test_grpc_is_behind_the_transport():
    def importers(package):
        return {
            module
            for module, imported in GRAPH.items()
            if any(f"{name}.".startswith(f"{package}.") for name in imported)
        }

    inside = "matlane._transport.over_grpc"
    assert importers("grpc") == {f"{inside}.channel"}
    outside = {module for module in importers(inside) if not module.startswith(inside)}
    assert outside == {"matlane._transport.replicas"}, "which alone chooses a transport"
