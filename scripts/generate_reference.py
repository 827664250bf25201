"""Generates docs/reference.md from the docstrings. Run it with `make reference`.

griffe reads the source without importing it, so the optional dependencies need not be installed. A docstring
names its SQL forms in a paragraph that starts with "In SQL:", which tests/unit/test_catalog.py checks against
the catalog.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import griffe

PROJECT_ROOT = Path(__file__).resolve().parent.parent
REFERENCE_PATH = PROJECT_ROOT / "docs/reference.md"

HEADER = """\
# Reference

<!-- Generated from the docstrings by `make reference`; do not edit. -->

This page has the text that `help()` shows. The examples assume `import gaussmle` and `import polars as pl`.
`expr` is a Polars expression, and `frame` is a DataFrame or LazyFrame. SQL arguments in brackets are
optional. The column "file" says whether the SQL form works with [`sql/gauss.sql`](macros.md) alone.

See also [Choosing a test](statistics.md), and [Accuracy and edge cases](accuracy.md)."""

# The section for the methods of each module of `gaussmle.polars.expr`.
EXPRESSION_SECTIONS = {
    "aggregates": "Aggregates",
    "windows": "Windows",
    "distribution": "One fit",
    "comparisons": "Many fits",
}


class Entry(NamedTuple):
    """A public function, method or property."""

    qualified_name: str
    heading: str  # unique and without punctuation, so that every renderer derives the same anchor
    member: griffe.Object


class Section(NamedTuple):
    title: str
    entries: list[Entry]
    introduction: griffe.Docstring | None = None


@cache
def load_package() -> griffe.Module:
    return griffe.load("gaussmle", search_paths=[PROJECT_ROOT / "src"], allow_inspection=False)


def create_entries(members: list[griffe.Object], prefix: str, heading_suffix: str = "") -> list[Entry]:
    members = sorted(members, key=lambda member: member.lineno)
    return [Entry(f"{prefix}.{member.name}", member.name + heading_suffix, member) for member in members]


def find_exported_functions(module: griffe.Module) -> list[griffe.Object]:
    return [module[name] for name in module.exports if module[name].is_function]


def find_expression_methods(module_name: str) -> list[griffe.Object]:
    members = load_package()["GaussExpr"].final_target.all_members.values()
    public_members = [member.final_target for member in members if not member.name.startswith("_")]
    return [member for member in public_members if member.module.name == module_name]


def build_sections() -> list[Section]:
    package = load_package()
    table_functions = [member for member in find_exported_functions(package) if member.name != "gauss"]
    frame_methods = [
        member for member in package["polars.frame.GaussFrame"].members.values() if member.name[0] != "_"
    ]
    accessors = [
        *create_entries([package["gauss"]], "gaussmle"),
        *create_entries(find_expression_methods("base"), "expr.gauss"),
    ]

    def create_module_entries(name: str, heading_suffix: str = "") -> list[Entry]:
        return create_entries(find_exported_functions(package[name]), f"gaussmle.{name}", heading_suffix)

    return [
        Section("Tables", create_entries(table_functions, "gaussmle", " for tables")),
        Section("The fit", accessors, package["GaussExpr"].docstring),
        *(
            Section(title, create_entries(find_expression_methods(module_name), "expr.gauss"))
            for module_name, title in EXPRESSION_SECTIONS.items()
        ),
        Section("Frames", create_entries(frame_methods, "frame.gauss", " for frames")),
        Section("DuckDB", create_module_entries("duckdb"), package["duckdb"].docstring),
        Section("Charts", create_module_entries("plot")),
        Section("Spark", create_module_entries("spark", " for Spark")),
    ]


def find_sql_forms(entry: Entry) -> list[str]:
    paragraph = re.search(r"^In SQL:.*?(?=\n\n|\Z)", entry.member.docstring.value, re.DOTALL | re.MULTILINE)
    return re.findall(r"`(gauss_\w+\([^`]*)`", paragraph[0]) if paragraph else []


@cache
def read_file_macro_names() -> set[str]:
    return set(re.findall(r"TEMP MACRO (\w+)", (PROJECT_ROOT / "sql/gauss.sql").read_text(encoding="utf-8")))


def format_file_support(sql_form: str) -> str:
    is_window = " OVER " in sql_form  # a macro takes no OVER
    return "yes" if sql_form.partition("(")[0] in read_file_macro_names() and not is_window else "no"


def format_python_signature(entry: Entry) -> str:
    if not entry.member.is_function:
        return entry.qualified_name
    parts = []
    for parameter in entry.member.parameters:
        if parameter.kind == griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        if parameter.name != "self":
            parts.append(parameter.name + ("" if parameter.default is None else f"={parameter.default}"))
    return f"{entry.qualified_name}({', '.join(parts)})"


def format_index_row(entry: Entry) -> str:
    sql_forms = find_sql_forms(entry)
    cells = [
        f"[`{entry.qualified_name}`](#{entry.heading.lower().replace(' ', '-')})",
        entry.member.docstring.lines[0],
        "<br>".join(f"`{re.sub(' OVER .*', ' OVER (...)', form)}`" for form in sql_forms),
        "<br>".join(map(format_file_support, sql_forms)),
    ]
    return f"| {' | '.join(cells)} |"


def format_list_item(label: str, description: str) -> str:
    return f"- {label}: " + description.strip().replace("\n", "\n  ")


def format_docstring(docstring: griffe.Docstring) -> Iterator[str]:
    """Yield the Markdown blocks of a docstring in numpydoc style."""
    for section in docstring.parse("numpy", warnings=False):
        match section:
            case griffe.DocstringSectionText():
                yield section.value
            case griffe.DocstringSectionParameters():
                # griffe repeats the description of parameters that share a line.
                groups = groupby(section.value, key=lambda parameter: parameter.description)
                yield "**Parameters**"
                yield "\n".join(
                    format_list_item(", ".join(f"`{parameter.name}`" for parameter in group), description)
                    for description, group in groups
                )
            case griffe.DocstringSectionReturns():
                yield from (f"**Returns:** {item.description.strip()}" for item in section.value)
            case griffe.DocstringSectionRaises():
                for item in section.value:
                    yield f"**Raises `{item.annotation}`:** {item.description.strip()}"
            case griffe.DocstringSectionAdmonition():
                yield f"**{section.title.capitalize()}**"
                yield re.sub(r"^([\w.]+) : ", r"- `\1`: ", section.value.description, flags=re.MULTILINE)
            case griffe.DocstringSectionExamples():
                for kind, text in section.value:
                    yield f"```pycon\n{text}\n```" if kind == griffe.DocstringSectionKind.examples else text
            case _:
                raise ValueError(f"{docstring.parent.path} has an unsupported section, {section.kind.value}")


def format_entry(entry: Entry) -> Iterator[str]:
    yield f"### {entry.heading}"
    signatures = [f"| Python | `{format_python_signature(entry)}` | |"]
    signatures += [f"| SQL | `{form}` | {format_file_support(form)} |" for form in find_sql_forms(entry)]
    yield "\n".join(["| language | signature | file |", "| --- | --- | --- |", *signatures])
    for block in format_docstring(entry.member.docstring):
        # The table has the signature, so a paragraph with nothing else would repeat it.
        yield re.sub(r"\n\nIn SQL: `[^`]*`\.$", "", block)


def generate_reference() -> str:
    sections = build_sections()
    rows = [format_index_row(entry) for section in sections for entry in section.entries]
    blocks = [HEADER, "\n".join(["| Python | purpose | SQL | file |", "| --- | --- | --- | --- |", *rows])]
    for section in sections:
        blocks.append(f"## {section.title}")
        if section.introduction:
            blocks.extend(format_docstring(section.introduction))
        for entry in section.entries:
            blocks.extend(format_entry(entry))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference(), encoding="utf-8")
