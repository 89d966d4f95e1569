"""Short digests that are the same in every process: seeds, and fingerprints of tensors and code."""

import ast
import dis
import linecache
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, cached_property, partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import xxhash

_WRAPPERS = (MethodType, staticmethod, classmethod, property, cached_property, type(cache(len)))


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


def source_digest(source: bytes, portable: bool = True) -> str:
    """Of a Python file, blind to its comments, docstrings and layout. Only a `portable` one holds across Pythons."""
    tree = _parsed(source)
    return digest(_syntax(tree) if portable else ast.unparse(tree))


def code_digest(code: object, portable: bool = True) -> str:
    """Of a function or a class, and of the values and neighbouring functions that it reads. It serves for data too."""
    seen: set[int] = set()
    is_data = portable and not callable(code)
    home = None if is_data else getattr(getattr(code, "func", code), "__module__", None)

    def describe(value: Any) -> Iterator[object]:
        if isinstance(value, str | bytes | int | float | range | slice | Enum | PurePath | None):
            yield value
        elif isinstance(value, set | frozenset):
            yield sorted(map(repr, value))
        elif isinstance(value, tuple):
            for member in value:
                yield from describe(member)
        elif portable and isinstance(value, re.Pattern):
            yield value.pattern, value.flags
        elif hasattr(type(value), "detach") and hasattr(type(value), "cpu"):
            yield tensor_digest(value)
        elif hasattr(type(value), "__array__"):
            yield value.__array__().tolist()
        elif isinstance(value, CodeType):
            syntax = _source_syntax(value) if portable else None
            yield from [syntax] if syntax else describe((value.co_code, value.co_names, value.co_consts))
        elif isinstance(value, partial):
            yield from describe((value.func, value.args, *value.keywords.items()))
        elif id(value) not in seen:
            seen.add(id(value))
            yield from describe(members(value))

    def members(value: Any) -> object:
        if isinstance(value, FunctionType):
            return _reads(value, portable) if value.__module__ == home else value.__qualname__
        if isinstance(value, list | dict):
            return tuple(value.items() if isinstance(value, dict) else value)
        if portable and isinstance(value, type):
            own = (item for each in value.__mro__ if each.__module__ == home for item in vars(each).items())
            return tuple(item for item in own if not item[0].startswith("__") or isinstance(item[1], FunctionType))
        if portable and isinstance(value, _WRAPPERS):
            return tuple(getattr(value, name, None) for name in ("__func__", "__self__", "fget", "func", "__wrapped__"))
        if type(value).__module__ == home and hasattr(value, "__dict__"):
            return *([type(value)] if portable else vars(type(value)).values()), *vars(value).items()
        if hasattr(type(value), "named_parameters"):
            return tuple(value.state_dict().items())
        if portable and isinstance(value, Mapping):
            return tuple(value.items())
        if is_data and not hasattr(value, "__dict__"):
            return re.sub(r" at 0x\w+", "", repr(value))
        if is_data or isinstance(value, Namespace | SimpleNamespace) or is_dataclass(type(value)):
            return tuple(getattr(value, "__dict__", {}).items())
        return ()

    return digest(*describe(code))


def _reads(function: FunctionType, portable: bool) -> tuple[Any, ...]:
    names = [name for code in _nested(function.__code__) for name in code.co_names]
    if portable:
        # Not attributes: `outputs.logits` does not read a global named `logits`.
        steps = (step for code in _nested(function.__code__) for step in dis.get_instructions(code))
        names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    return (
        function.__code__,
        function.__defaults__,
        *(function.__kwdefaults__ or {}).items(),
        *(cell.cell_contents for cell in function.__closure__ or () if not repr(cell).endswith("empty>")),
        *(function.__globals__.get(name) for name in names),
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _source_syntax(code: CodeType) -> object:
    """Bytecode changes with Python. It must serve all the same where the source is gone, or was edited since."""
    source = "".join(linecache.getlines(code.co_filename))
    try:
        compiled = _nested(compile(source, code.co_filename, "exec", dont_inherit=True))
    except SyntaxError:
        return None
    # Several lambdas may begin on one line.
    alike = [each for each in compiled if (each.co_firstlineno, each.co_name) == (code.co_firstlineno, code.co_name)]
    nodes = [
        (node.args, node.body)
        for node in ast.walk(_parsed(source))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and code.co_firstlineno == min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
    ]
    return (_syntax(nodes), alike.index(code)) if code in alike else None


def _parsed(source: str | bytes) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return tree


def _syntax(node: object) -> object:
    """Without empty fields, which is what a newer Python adds to old code."""
    if isinstance(node, list | tuple):
        return [_syntax(each) for each in node]
    if not isinstance(node, ast.AST):
        return node
    return type(node).__name__, [(name, _syntax(own)) for name, own in ast.iter_fields(node) if own not in (None, [])]
