"""scipy's special functions, for compiled code."""

import ctypes
from collections.abc import Sequence
from functools import cache

from llvmlite import binding, ir
from numba.core import cgutils

from gaussmle.jit.intrinsics import FLOAT64, I32, get_capsule_pointer

_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


def emit_special_call(builder: ir.IRBuilder, name: str, arguments: Sequence[ir.Value]) -> ir.Value:
    function_type = ir.FunctionType(FLOAT64, [FLOAT64] * len(arguments) + [I32])
    symbol = bind_special_function(name, len(arguments))
    function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
    return builder.call(function, [*arguments, I32(0)])


@cache
def bind_special_function(name: str, arity: int) -> str:
    """Give `scipy.special.<name>` a symbol that compiled code can link to, and return the symbol."""
    from scipy.special import cython_special

    # Cython exports one capsule per argument type, and names each by its C signature.
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    (capsule,) = (
        capsule
        for export_name, capsule in cython_special.__pyx_capi__.items()
        if export_name.removeprefix("__pyx_fuse_").lstrip("0123456789") == name
        and _get_capsule_name(capsule) == signature
    )
    symbol = f"gaussmle_special_{name}"
    binding.add_symbol(symbol, get_capsule_pointer(capsule, signature))
    return symbol
