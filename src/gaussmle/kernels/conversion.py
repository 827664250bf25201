"""Conversion of stored numbers to float expansions: up to three float64s whose sum is the exact number.

A decimal is converted as its unscaled integer.
"""

from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gaussmle.core.double_double import FloatPair, dd_add, fast_two_sum
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import CompiledCallback, compile_callback, jit_inline
from gaussmle.jit.intrinsics import fused_multiply_add, get_address, offset_address, view_array, wrapping_add
from gaussmle.jit.types import Address, Float64Array, Int64Array

# Storage kinds. A number also has a width in bytes: 4 or 8 for floats, and up to 32 for integers.
SIGNED = 0
UNSIGNED = 1
FLOAT = 2

MAX_DECIMAL_SCALE = 76
_SCALES = (*range(MAX_DECIMAL_SCALE + 1), *range(-MAX_DECIMAL_SCALE, 0))
_EXACT_POWERS = [Fraction(10) ** scale for scale in _SCALES]
# Row `scale`, which may be negative, is 10**scale as a double-double.
POWERS_OF_TEN = np.array([(float(power), float(power - Fraction(float(power)))) for power in _EXACT_POWERS])


@cache
def compile_converter() -> CompiledCallback:
    """Compile `convert_numbers` to a C function."""
    return compile_callback(convert_numbers)


def convert_numbers(
    kind: int, width: int, scale: int, data: Address, validity: Address, count: int, output: Address
) -> int:
    """Convert `count` numbers at `data`, of any type but float64, and divide them by `10**scale`.

    Writes up to three consecutive arrays of `count` floats at `output`: the high parts, the low parts and the
    residuals. Returns how many of them are in use, or TOO_MANY_DIGITS. `validity` points to a validity mask,
    or is 0.
    """
    highs = view_array(output, count, np.float64)
    lows = view_array(offset_address(output, 8 * count), count, np.float64)
    residuals = view_array(offset_address(output, 16 * count), count, np.float64)
    if kind == FLOAT:
        singles = view_array(data, count, np.float32)
        for index in range(count):
            highs[index] = singles[index]
        return 1
    if width < 8:
        data = widen_to_int64(kind, width, data, view_array(get_address(lows, 0), count, np.int64))
        width = 8
    words = view_array(data, count * width // 8, np.int64)
    is_exact = _try_convert_small_integers(kind, words, highs)
    if not is_exact:
        limbs = view_array(data, 2 * len(words), np.uint32)
        validity_mask = view_array(validity, count, np.uint8)
        limb_count = width // 4
        for index in range(count):
            high, low, residual, is_inexact = _expand_integer(kind, limbs, index * limb_count, limb_count)
            highs[index] = high
            lows[index] = low
            residuals[index] = residual
            if is_inexact and (validity == 0 or validity_mask[index]):
                return ErrorCode.TOO_MANY_DIGITS.value
    if scale == 0:
        return 1 if is_exact else 3
    for index in range(count):
        low = 0.0 if is_exact else lows[index]
        residual = 0.0 if is_exact else residuals[index]
        high, low = divide_by_power_of_ten(highs[index], low, residual, scale)
        highs[index] = high
        lows[index] = low
    return 2


@jit_inline
def widen_to_int64(kind: int, width: int, data: Address, output: Int64Array) -> Address:
    """Return the address of the integers at `data` as int64s: `data` if `width` is 8, or else `output`."""
    if width == 8:
        return data
    count = len(output)
    mask = -1 if kind == SIGNED else (1 << 8 * width) - 1
    int32s = view_array(data, count, np.int32)
    int16s = view_array(data, count, np.int16)
    int8s = view_array(data, count, np.int8)
    for index in range(count):
        output[index] = (
            int32s[index] if width == 4 else int16s[index] if width == 2 else int8s[index]
        ) & mask
    return get_address(output, 0)


@jit_inline
def _try_convert_small_integers(kind: int, words: Int64Array, output: Float64Array) -> bool:
    """Convert little-endian integers of one or more words. Returns whether all are within 2**53, so exact."""
    word_count = len(words) // max(len(output), 1)
    bias = 1 << 53 if kind == SIGNED else 0
    overflow_bits = 0
    for index in range(len(output)):
        low_word = words[np.uint64(index * word_count)]
        overflow_bits |= wrapping_add(low_word, bias) >> (54 if kind == SIGNED else 53)
        output[index] = low_word
    for word_index in range(1, word_count):
        for index in range(len(output)):
            sign_extension = words[np.uint64(index * word_count)] >> 63
            overflow_bits |= words[np.uint64(index * word_count + word_index)] ^ sign_extension
    return overflow_bits == 0


@jit_inline
def _expand_integer(
    kind: int, limbs: NDArray[np.uint32], first_limb: int, limb_count: int
) -> tuple[float, float, float, bool]:
    """Evaluate 32-bit limbs by Horner's rule. Returns three floats, and whether their sum is inexact."""
    top_limb = limbs[first_limb + limb_count - 1]
    high = float(np.int32(top_limb)) if kind == SIGNED else float(top_limb)
    low = 0.0
    residual = 0.0
    is_inexact = False
    for limb_index in range(limb_count - 2, -1, -1):
        high, error = fast_two_sum(high * 2.0**32, float(limbs[np.uint64(first_limb + limb_index)]))
        low, error = fast_two_sum(low * 2.0**32, error)
        residual, error = fast_two_sum(residual * 2.0**32, error)
        is_inexact |= error != 0
    high, low = fast_two_sum(high, low)
    low, residual = fast_two_sum(low, residual)
    return high, low, residual, is_inexact


@jit_inline
def divide_by_power_of_ten(high: float, low: float, residual: float, scale: int) -> FloatPair:
    """Return `(high + low + residual) / 10**scale` as a double-double, by iterative refinement."""
    power = POWERS_OF_TEN[scale, 0]
    power_low = POWERS_OF_TEN[scale, 1]
    quotient = (high + low) / power
    correction = 0.0
    for _ in range(2):
        quotient += correction
        remainder = fused_multiply_add(-quotient, power_low, fused_multiply_add(-quotient, power, high) + low)
        correction = (remainder + residual) / power
    if power_low or abs(high) > 2.0**100:
        # The remainder needs more than one float. Rounding it would make a number's parts depend on `scale`.
        wide_remainder = (high, low)
        for factor in (power, power_low):
            product = quotient * factor
            product_error = fused_multiply_add(-quotient, factor, product)
            wide_remainder = dd_add(dd_add(wide_remainder, -product), product_error)
        remainder, remainder_low = dd_add(wide_remainder, residual)
        correction = remainder / power
        correction += (
            fused_multiply_add(-correction, power, remainder) + remainder_low - correction * power_low
        ) / power
    return quotient, correction
