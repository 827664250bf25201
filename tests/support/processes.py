"""Subprocess helpers. A failure shows the complete stdout and stderr."""

import subprocess
import sys

import pytest

TIMEOUT_SECONDS = 600
COMPILE_NOTICE_PREFIX = "gaussmle: compiling"
DUCKDB_PROGRESS_BAR_CHARACTER = "\u2595"


def fail_with_output(reason, stdout, stderr):
    """Fail the test with the untruncated output of a subprocess."""
    pytest.fail(f"{reason}\n--- stdout ---\n{stdout}\n--- stderr ---\n{stderr}")


def run_command(command, *, timeout=TIMEOUT_SECONDS, **options):
    """Run `command`, require exit code 0, and return the `CompletedProcess` with its output as text."""
    command = [str(argument) for argument in command]
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    except subprocess.TimeoutExpired as error:
        # The output of a process that timed out is bytes, even in text mode.
        stdout = (error.stdout or b"").decode(errors="replace")
        stderr = (error.stderr or b"").decode(errors="replace")
        fail_with_output(f"{command[0]} timed out after {timeout} s", stdout, stderr)
    if process.returncode != 0:
        reason = f"{command[0]} exited with code {process.returncode}"
        fail_with_output(reason, process.stdout, process.stderr)
    return process


def run_python(code, *arguments, **options):
    """Run `code` in a new interpreter and return its stdout.

    The exit code must be 0, and stderr must contain nothing but gaussmle's compile notice.
    """
    process = run_command([sys.executable, "-c", code, *arguments], **options)
    if not all(line.startswith(COMPILE_NOTICE_PREFIX) for line in process.stderr.splitlines()):
        fail_with_output("Python wrote to stderr", process.stdout, process.stderr)
    # DuckDB prints a progress bar while the first query compiles.
    lines = [line for line in process.stdout.splitlines() if DUCKDB_PROGRESS_BAR_CHARACTER not in line]
    return "\n".join(lines).strip()
