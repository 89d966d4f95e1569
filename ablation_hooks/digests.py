"""Short digests that are the same in every process: seeds, and fingerprints of tensors and code."""

import ast
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import xxhash


def digest(*parts: object) -> str:
    hasher = xxhash.xxh3_64()
    for part in parts:
        hasher.update(repr(part).encode() + b"\0")
    return hasher.hexdigest()


def seed_of(*parts: object) -> int:
    """A seed that fits a signed 64-bit integer."""
    return int(digest(*parts), 16) >> 1


def tensor_digest(tensor: Any) -> str:
    values = tensor.detach().cpu()
    values = values.float() if values.is_floating_point() else values
    return digest(tuple(values.shape), xxhash.xxh3_64_hexdigest(values.contiguous().numpy()))


def source_digest(source: bytes) -> str:
    """Of a Python file, blind to its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return digest(ast.unparse(tree))


def function_digest(function: Callable[..., Any] | None) -> str:
    """Of a function's code and of the values and neighbouring functions that it reads."""
    seen: set[int] = set()
    home = getattr(getattr(function, "func", function), "__module__", None)

    def describe(value: Any) -> Iterator[object]:
        if isinstance(value, str | bytes | int | float | range | slice | Enum | PurePath | None):
            yield value
        elif isinstance(value, set | frozenset):
            yield sorted(map(repr, value))
        elif isinstance(value, tuple):
            for member in value:
                yield from describe(member)
        elif hasattr(type(value), "detach"):
            yield tensor_digest(value)
        elif hasattr(type(value), "__array__"):
            yield value.__array__().tolist()
        elif isinstance(value, CodeType):
            yield from describe((value.co_code, value.co_names, value.co_consts))
        elif isinstance(value, partial):
            yield from describe((value.func, value.args, *value.keywords.items()))
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, FunctionType):
                yield from describe(_reads(value) if value.__module__ == home else value.__qualname__)
            elif isinstance(value, list | dict):
                yield from describe(tuple(value.items() if isinstance(value, dict) else value))
            elif type(value).__module__ == home and hasattr(value, "__dict__"):
                yield from describe((*vars(type(value)).values(), *vars(value).items()))
            elif hasattr(type(value), "named_parameters"):
                yield from describe(tuple(value.state_dict().items()))
            elif isinstance(value, Namespace | SimpleNamespace) or is_dataclass(type(value)):
                yield from describe(tuple(getattr(value, "__dict__", {}).items()))

    return digest(*describe(function))


def _reads(function: FunctionType) -> tuple[Any, ...]:
    def names(code: CodeType) -> Iterator[str]:
        yield from code.co_names
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from names(constant)

    return (
        function.__code__,
        function.__defaults__,
        *(function.__kwdefaults__ or {}).items(),
        *(cell.cell_contents for cell in function.__closure__ or () if not repr(cell).endswith("empty>")),
        *(function.__globals__.get(name) for name in names(function.__code__)),
    )
