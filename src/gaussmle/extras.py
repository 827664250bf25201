"""Checks for optional dependencies."""

from importlib.util import find_spec


def require_extra(extra_name: str, module_name: str) -> None:
    """Raise a ModuleNotFoundError with installation advice unless `module_name` is installed."""
    if find_spec(module_name) is None:
        raise ModuleNotFoundError(
            f"gaussmle.{extra_name} needs {module_name}; install gaussmle with its {extra_name!r} extra, "
            f'as in: pip install ".[{extra_name}]"',
            name=module_name,
        )
