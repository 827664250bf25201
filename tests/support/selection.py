"""Selects the engines that each test case runs on. `tests/conftest.py` describes the rules."""

import hashlib
import inspect
import math
from collections import defaultdict
from fnmatch import fnmatchcase

from tests.support.evaluation import supports_function

# The fixtures and parameters whose values are engine names.
ENGINE_PARAMETERS = ("engine_name", "evaluator", "evaluate_holistic", "sql_engine", "polars_engine")

# The relative frequency of an engine in the quick tier, by the first pattern that matches its name.
ENGINE_WEIGHTS = {"*shell*": 0.25, "*": 1.0}


def get_parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def get_engine_names(item):
    parameters = get_parameters(item)
    return [parameters[name] for name in ENGINE_PARAMETERS if name in parameters]


def matches_any(engine_name, patterns):
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return any(fnmatchcase(engine_name, pattern) for pattern in patterns)


def satisfies_engines_marker(engine_name, parameters, /, *include, exclude=(), when=None):
    if not matches_any(engine_name, include or "*") or matches_any(engine_name, exclude):
        return False
    if when is None:
        return True
    available = parameters | {"engine_name": engine_name}
    return when(**{name: available[name] for name in inspect.signature(when).parameters})


def satisfies_functions_marker(engine_name, parameters, /, *function_names, parameter=None):
    if parameter is not None:
        function = parameters[parameter]
        function_names = (*function_names, function if isinstance(function, str) else function.name)
    return all(supports_function(engine_name, name) for name in function_names)


MARKER_PREDICATES = {"engines": satisfies_engines_marker, "requires_functions": satisfies_functions_marker}


def is_applicable(item):
    """Return whether the engines of `item` satisfy all of its markers."""
    return all(
        predicate(engine_name, get_parameters(item), *marker.args, **marker.kwargs)
        for engine_name in get_engine_names(item)
        for marker_name, predicate in MARKER_PREDICATES.items()
        for marker in item.iter_markers(marker_name)
    )


def get_case_key(item):
    """Return a key that is equal for items that differ only in engines and rotated parameters."""
    rotated_names = [name for marker in item.iter_markers("rotate") for name in marker.args]
    if not item.get_closest_marker("every_engine"):
        rotated_names += ENGINE_PARAMETERS
    # Parameter values may be unhashable, but the items of one case share the same objects.
    value_ids = [id(value) for name, value in get_parameters(item).items() if name not in rotated_names]
    return item.nodeid.partition("[")[0], *value_ids


def get_engine_weight(engine_name):
    return next(weight for pattern, weight in ENGINE_WEIGHTS.items() if fnmatchcase(engine_name, pattern))


def compute_score(item):
    """Score `item` by weighted rendezvous hashing, so that a new test or engine moves few other cases."""
    digest = hashlib.sha256(item.nodeid.encode()).digest()
    uniform = (int.from_bytes(digest[:4]) + 0.5) / 2**32
    weight = math.prod(get_engine_weight(name) for name in get_engine_names(item))
    return -weight / math.log(uniform)


def select_quick_tier(items):
    """Return the set of `items` that the quick tier runs."""
    cases = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            cases[get_case_key(item)].append(item)
    return {max(candidates, key=compute_score) for candidates in cases.values()}
