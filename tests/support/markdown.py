"""Parsing of the manual's Markdown pages."""

import re
from typing import NamedTuple


class CodeBlock(NamedTuple):
    language: str
    code: str


def read_code_blocks(page):
    """Return the fenced code blocks of `page` that name a language, in order."""
    matches = re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [CodeBlock(*match) for match in matches]
