"""The JIT tool chain, with no statistics. Importing a module here, other than `types`, loads numba."""

import sys

# These fail under `-X lazy_imports=all`. For instance, numba registers its types by importing modules, and
# pyarrow reads imported names from `globals()`.
_EAGER_LIBRARIES = ("llvmlite", "numba", "numpy", "pandas", "pyarrow")


def _exempt_libraries_from_lazy_imports() -> None:
    previous_filter = sys.get_lazy_imports_filter()

    def is_lazy(importer: str | None, name: str, fromlist: tuple[str, ...] | None) -> bool:
        if str(importer).partition(".")[0] in _EAGER_LIBRARIES:
            return False
        return previous_filter is None or previous_filter(importer, name, fromlist)

    sys.set_lazy_imports_filter(is_lazy)


if sys.get_lazy_imports() == "all":
    _exempt_libraries_from_lazy_imports()
