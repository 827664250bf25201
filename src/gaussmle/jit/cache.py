"""The on-disk cache of machine code: one file per specialization, with a checksum.

numba's own cache misses changes to a callee's file, runs damaged code, and ignores a read-only directory.
This one needs numba's internals, which no other module uses. If they change, functions are compiled without a
cache.
"""

import hashlib
import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CodeCache:
    """Implements the interface that a numba dispatcher expects of its cache."""

    def __init__(self, function: Callable[..., object], is_quiet: bool) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}".removeprefix("gaussmle.")
        self._is_quiet = is_quiet

    def load_overload(self, signature: object, context: Any) -> object:
        """Return the cached code, or None if no directory has an intact file."""
        for directory in get_cache_directories():
            with suppress(Exception):
                from numba.core.compiler import CompileResult

                content = (directory / self._get_file_name(signature, context)).read_bytes()
                payload = content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == content[:_CHECKSUM_BYTES]:
                    context.refresh()
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        if not self._is_quiet:
            _print_compile_notice()
        return None

    def save_overload(self, signature: object, compiled: Any) -> None:
        """Write the code to the first writable directory."""
        for directory in get_cache_directories():
            with suppress(Exception):
                from numba.core.serialize import dumps

                if not compiled.library.has_dynamic_globals:  # those are addresses in this process
                    payload = dumps(compiled._reduce())
                    path = directory / self._get_file_name(signature, compiled.target_context)
                    _write_atomically(path, hashlib.sha256(payload).digest() + payload)
                return

    def _get_file_name(self, signature: object, context: Any) -> str:
        settings = (
            signature,
            context.codegen().magic_tuple(),
            sys.implementation.cache_tag,
            numba.__version__,
            numba.config.BOUNDSCHECK,
        )
        return f"{self._name}.{hashlib.sha256(repr(settings).encode()).hexdigest()[:12]}.nbc"


def enable_cache(compiled: Any, function: Callable[..., object], *, is_quiet: bool = False) -> None:
    """Give a numba dispatcher or CFunc a cache. Unless `is_quiet`, the first cache miss prints a notice."""
    compiled._cache = CodeCache(function, is_quiet)


def compile_cached_cfunc(
    function: Callable[..., int], signature: Any, options: dict[str, Any], *, is_quiet: bool
) -> Any:
    """Equivalent to `numba.cfunc`, which compiles before a cache could be attached."""
    try:
        from numba.core.ccallback import CFunc

        compiled = CFunc(function, (signature.args, signature.return_type), {}, dict(options))
    except ImportError, TypeError:
        return numba.cfunc(signature, **options)(function)
    enable_cache(compiled, function, is_quiet=is_quiet)
    compiled.compile()
    return compiled


@cache
def get_cache_directories() -> list[Path]:
    """Return the directories for this version of the source, in order of preference."""
    parents = []
    if numba.config.CACHE_DIR:
        parents.append(Path(numba.config.CACHE_DIR).absolute())
    else:
        if not getattr(sys, "frozen", False):  # a frozen program may be unpacked to a temporary directory
            parents.append(Path(__file__).parent.parent / "__pycache__")
        with suppress(ImportError):
            from numba.misc.appdirs import user_cache_dir

            parents.append(Path(user_cache_dir("numba", False)))
    # Without a home directory, the user's cache directory is a relative path.
    return [parent / f"gaussmle-{_compute_fingerprint()}" for parent in parents if parent.is_absolute()]


@cache
def _compute_fingerprint() -> str:
    """Hash the package's code, which may be in a directory, in a zip file, or inside a frozen program."""
    digest = hashlib.sha256()
    for content in _read_modules(resources.files("gaussmle")):
        digest.update(content)
    if getattr(sys, "frozen", False):
        digest.update(Path(sys.executable).read_bytes())
    return digest.hexdigest()[:16]


def _read_modules(package: Traversable) -> Iterator[bytes]:
    for entry in sorted(package.iterdir() if package.is_dir() else [], key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.name != "__pycache__":
            yield from _read_modules(entry)


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@cache
def _print_compile_notice() -> None:
    print("gaussmle: compiling for this machine, which takes a few seconds once", file=sys.stderr)


# The files may be replaced by another release while this process runs, so they are read at import.
_compute_fingerprint()
