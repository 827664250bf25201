"""The internal macros that convert a number of any type to a double-double, and subtract two exactly.

DuckDB folds `typeof` while it plans a query, so a row evaluates only the branch for its own type. Every
branch must still bind. A cast binds for any type, so `gauss_ttest` can pass a struct to `_gauss_high` and
`_gauss_low`.
"""

CONVERSION_MACROS = """\
-- Whether every value of the type of x is exactly a DOUBLE.
CREATE OR REPLACE TEMP MACRO _gauss_is_exact_double(x) AS typeof(x) IN (
  'DOUBLE', 'FLOAT', 'BOOLEAN', 'INTEGER', 'SMALLINT', 'TINYINT',
  'UINTEGER', 'USMALLINT', 'UTINYINT', '"NULL"'
);

-- 10 to the power of the decimal scale of x: 100 for DECIMAL(9, 2), and 1 for other types.
CREATE OR REPLACE TEMP MACRO _gauss_scale_factor(x) AS
  ('1e0' || rtrim(split_part(typeof(x), ',', 2), ')'))::DOUBLE;

-- The DOUBLE nearest to x. Above 15 digits, DuckDB's cast may round incorrectly, so the text is parsed.
CREATE OR REPLACE TEMP MACRO _gauss_high(x, subject) AS
  CASE
    WHEN regexp_full_match(typeof(x),
      'DOUBLE|FLOAT|BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|DECIMAL.([0-9]|1[0-5]),[0-9]+.|"NULL"')
    THEN x::DOUBLE
    ELSE list_transform([x], lambda _number: (CASE
      WHEN _gauss_is_numeric(_number) THEN _number::VARCHAR
      ELSE _gauss_format_type_error(_number, subject)
    END)::DOUBLE)[1]
  END;

-- a - b as text. DuckDB 1.4 is incorrect in subtracting equal BIGNUMs, and in casting large ones to DOUBLE.
CREATE OR REPLACE TEMP MACRO _gauss_subtract_to_text(a, b) AS
  CASE WHEN a = b THEN '0' ELSE (a - b)::VARCHAR END;

-- The number in text, multiplied by 1e100.
CREATE OR REPLACE TEMP MACRO _gauss_parse_fixed_point(text) AS
  (split_part(text, '.', 1) || rpad(split_part(text, '.', 2), 100, '0'))::BIGNUM;

-- Veltkamp's splitting of a DOUBLE into two parts of 26 bits. The product of two parts is exact.
CREATE OR REPLACE TEMP MACRO _gauss_split_high(a) AS a * 134217729 - (a * 134217729 - a);
CREATE OR REPLACE TEMP MACRO _gauss_split_low(a) AS a - _gauss_split_high(a);

-- The rounding error of high. Requires at most 15 digits, and factor <= 1e11, which needs no splitting.
CREATE OR REPLACE TEMP MACRO _gauss_low_by_splitting(high, factor) AS
  (round(high * factor) - _gauss_split_high(high) * factor - _gauss_split_low(high) * factor) / factor;

-- The rounding error of text::DOUBLE, by Dekker's TwoProduct. Requires at most 30 digits, and factor <= 1e22.
CREATE OR REPLACE TEMP MACRO _gauss_low_by_two_product(text, factor) AS
  list_transform(list_transform([text::DOUBLE], lambda _high: {
    'product': _high * factor,
    'error': _gauss_split_high(_high) * _gauss_split_high(factor) - _high * factor
      + _gauss_split_high(_high) * _gauss_split_low(factor)
      + _gauss_split_low(_high) * _gauss_split_high(factor)
      + _gauss_split_low(_high) * _gauss_split_low(factor)
  }), lambda _scaled:
    (replace(text, '.', '')::HUGEINT
      - round(_scaled['product'])::HUGEINT - round(_scaled['error'])::HUGEINT)::DOUBLE
    - (_scaled['product'] - round(_scaled['product'])) - (_scaled['error'] - round(_scaled['error']))
  )[1] / factor;

-- The rounding error of text::DOUBLE, for any number. This is by far the slowest method.
CREATE OR REPLACE TEMP MACRO _gauss_low_by_bignum(text) AS
  list_transform(
    [[_gauss_parse_fixed_point(text), _gauss_parse_fixed_point(printf('%.100f', text::DOUBLE))]],
    lambda _operands: (_gauss_subtract_to_text(_operands[1], _operands[2]) || 'e-100')::DOUBLE)[1];

-- x minus its nearest DOUBLE.
CREATE OR REPLACE TEMP MACRO _gauss_low(x) AS
  CASE
    WHEN _gauss_is_exact_double(x) THEN 0e0
    WHEN typeof(x) LIKE '%INT' AND abs(x::DOUBLE) < 1e15 THEN 0e0
    ELSE list_transform([x], lambda _number: CASE
      WHEN typeof(_number) LIKE '%BIGINT' THEN (_number::HUGEINT - _number::DOUBLE::HUGEINT)::DOUBLE
      WHEN _gauss_scale_factor(_number) <= 1e11 AND abs(_number::DOUBLE) * _gauss_scale_factor(_number) < 1e15
      THEN _gauss_low_by_splitting(_number::DOUBLE, _gauss_scale_factor(_number))
      WHEN _gauss_scale_factor(_number) <= 1e22 AND abs(_number::DOUBLE) * _gauss_scale_factor(_number) < 1e30
      THEN _gauss_low_by_two_product(_number::VARCHAR, _gauss_scale_factor(_number))
      ELSE _gauss_low_by_bignum(_number::VARCHAR)
    END)[1]
  END;

-- Lets a subtraction bind for a BOOLEAN, and for a VARCHAR, which then reaches our type check.
CREATE OR REPLACE TEMP MACRO _gauss_as_operand(x) AS
  replace_type(replace_type(x, false, 0::BIGINT), ''::VARCHAR, 0::BIGINT);

-- x - shift as a DOUBLE, without cancellation. The branches on sign and order avoid overflowing their type.
CREATE OR REPLACE TEMP MACRO _gauss_subtract(x, shift) AS
  CASE
    WHEN _gauss_is_exact_double(x) THEN x::DOUBLE - shift::DOUBLE
    WHEN typeof(x) = 'BIGNUM' THEN _gauss_subtract_to_text(x::BIGNUM, shift::BIGNUM)::DOUBLE
    WHEN (x::DOUBLE < 0) <> (shift::DOUBLE < 0) THEN x::DOUBLE - shift::DOUBLE
    WHEN x < shift THEN -(_gauss_as_operand(shift) - _gauss_as_operand(x))::DOUBLE
    ELSE (_gauss_as_operand(x) - _gauss_as_operand(shift))::DOUBLE
  END;
"""
