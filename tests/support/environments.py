"""Virtual environments for the tests that install packages."""

import sys

from tests.support.paths import get_scripts_directory
from tests.support.processes import run_command


def create_environment(directory, *requirements, python=sys.executable):
    """Create a virtual environment with `requirements`, and return the directory of its executables.

    `python` is a path or a version range. uv searches for a matching interpreter, or else downloads one.
    """
    run_command([sys.executable, "-m", "uv", "venv", "--no-project", "--python", python, directory])
    # pip installs, so that its index configuration applies here as it does in the Makefile.
    pip = [sys.executable, "-m", "pip", "--python", directory]
    run_command([*pip, "install", "--quiet", "--no-compile", *requirements])
    return get_scripts_directory(directory)
