"""Checks that imports between the subpackages go one way, and that no modules form an import cycle."""

import ast
import graphlib
import sys
from functools import cache

import pytest

from tests.support.paths import PROJECT_ROOT

SOURCE_DIRECTORY = PROJECT_ROOT / "src"

BASE_LAYERS = {"errors", "validation", "extras"}

# The other top-level modules and subpackages of gaussmle that each one may import.
ALLOWED_LAYERS = {
    "errors": set(),
    "validation": {"errors"},
    "extras": set(),
    "core": BASE_LAYERS,
    "jit": BASE_LAYERS | {"core"},
    "kernels": BASE_LAYERS | {"core", "jit"},
    "adapters": BASE_LAYERS | {"core", "jit", "kernels"},
    "api": BASE_LAYERS | {"core", "jit", "kernels", "adapters"},
    "polars": BASE_LAYERS | {"core", "jit", "kernels", "adapters", "api"},
    "sql": BASE_LAYERS | {"core"},
    "duckdb": BASE_LAYERS | {"core", "jit", "kernels", "sql"},
    "plot": BASE_LAYERS | {"core", "adapters", "api"},
    "spark": BASE_LAYERS | {"core", "adapters", "api"},
    "__main__": {"precompile"},
    "precompile": {"api", "polars", "duckdb"},
}

# The layers that may import each table library.
LIBRARY_USERS = {
    "pyarrow": {"kernels", "adapters", "api", "polars", "duckdb", "plot", "spark"},
    "polars": {"adapters", "api", "polars", "plot", "precompile"},
    "pandas": {"adapters", "api"},
    "duckdb": {"adapters", "api", "duckdb"},
    "pyspark": {"spark"},
}


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts).removesuffix(".__init__")


MODULE_PATHS = {get_module_name(path): path for path in sorted(SOURCE_DIRECTORY.glob("gaussmle/**/*.py"))}


def get_layer(module_name):
    """Return the component after `gaussmle`, or `__init__` for the package itself."""
    return f"{module_name}.__init__".split(".")[1]


@cache
def find_imports(module_name):
    """Return the modules that a module imports, including function-level, lazy and type-checking imports."""
    imports = set()
    for node in ast.walk(ast.parse(MODULE_PATHS[module_name].read_text(encoding="utf-8"))):
        match node:
            case ast.Import(names=aliases):
                imports.update(alias.name for alias in aliases)
            case ast.ImportFrom(module=parent, names=aliases):
                assert node.level == 0, f"{module_name} has a relative import on line {node.lineno}"
                qualified_names = (f"{parent}.{alias.name}" for alias in aliases)
                imports.update(name if name in MODULE_PATHS else parent for name in qualified_names)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=name)],
            ):
                imports.add(name)
    return imports


def find_layer_imports(layer):
    """Return `(importing module, imported module)` for every import in `layer`."""
    module_names = [name for name in MODULE_PATHS if get_layer(name) == layer]
    return [(name, imported) for name in module_names for imported in sorted(find_imports(name))]


def is_import_allowed(layer, imported_module):
    package = imported_module.partition(".")[0]
    if package == "gaussmle":
        return get_layer(imported_module) in {layer, *ALLOWED_LAYERS[layer]}
    return package not in LIBRARY_USERS or layer in LIBRARY_USERS[package]


def test_every_layer_has_a_rule():
    assert {get_layer(name) for name in MODULE_PATHS} == {"__init__", *ALLOWED_LAYERS}


@pytest.mark.parametrize("layer", ALLOWED_LAYERS)
def test_layer_imports_only_what_its_rule_allows(layer):
    violations = [
        f"{name} imports {imported}"
        for name, imported in find_layer_imports(layer)
        if not is_import_allowed(layer, imported)
    ]
    assert not violations, "\n".join(violations)


def test_core_imports_no_third_party_package():
    packages = {imported.partition(".")[0] for _, imported in find_layer_imports("core")}
    assert packages <= {"gaussmle", *sys.stdlib_module_names}


def test_modules_have_no_import_cycle():
    graph = {name: find_imports(name) & MODULE_PATHS.keys() for name in MODULE_PATHS}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        _, cycle = error.args
        pytest.fail(f"import cycle: {' -> '.join(reversed(cycle))}")
