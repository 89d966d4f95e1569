"""Users' hooks and tasks by name: those registered in Python, in plugin files, and by entry points."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import entry_points
from os import PathLike
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, ClassVar, TypeVar

from ablation_hooks.bundled import shipped
from ablation_hooks.digests import digest, source_digest
from ablation_hooks.errors import UserError, one_line, unknown

ENTRY_POINTS = "ablation_hooks.plugins"


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """A user's code, under a name."""

    kind: ClassVar[str]
    name: str
    file: str
    source: bytes | None = field(default=None, repr=False)
    """Its file's content, if that is a plugin file."""

    def fingerprint(self, run_format: int | None = None) -> str:
        """With `run_format=1`, as a run of that format recorded it, which depends on the version of Python."""
        now = self._fingerprint(portable=run_format != 1)
        return _fingerprints_before_running.get(now, now)

    @contextmanager
    def running(self) -> Iterator[None]:
        """What the code changes by itself, such as a cache or a log, does not make it other code."""
        before = self.fingerprint()
        try:
            yield
        finally:
            _fingerprints_before_running[self._fingerprint(portable=True)] = before

    @contextmanager
    def blaming(self, called: object = None) -> Iterator[None]:
        """Turns an error inside the code into a message with its file and line."""
        try:
            yield
        except Exception as error:
            if isinstance(error, UserError) or type(error).__name__ == "OutOfMemoryError":
                raise
            raise UserError(f"The {self.kind} {self.name!r} failed: {failure(error, self.file, called)}") from error

    def code_digest(self, portable: bool) -> str:
        """For code from a script or a package."""
        raise NotImplementedError

    def _fingerprint(self, portable: bool) -> str:
        return source_digest(self.source, portable) if self.source else self.code_digest(portable)


Kind = TypeVar("Kind", bound=Plugin)


@dataclass
class Catalogue:
    """All that is on offer, and the plugins that failed to load."""

    claims: dict[tuple[str, str], list[Any]] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)

    def add(self, plugin: Plugin) -> None:
        rivals = self.claims.setdefault((plugin.kind, plugin.name), [])
        if not any(Path(rival.file).resolve() == Path(plugin.file).resolve() for rival in rivals):
            rivals.append(plugin)

    def names(self, kind: type[Plugin]) -> list[str]:
        return sorted(name for own, name in self.claims if own == kind.kind)

    def get(self, kind: type[Kind], name: str, others: Iterable[str] = ()) -> Kind:
        """`others` are names that are on offer too, for the message."""
        if (kind.kind, name) not in self.claims:
            if self.broken:
                problems = "; ".join(self.broken)
                raise UserError(f"The {kind.kind} {name!r} was not found. Fix what may define it: {problems}")
            raise unknown(kind.kind, name, [*others, *self.names(kind)])
        first, *rivals = self.claims[kind.kind, name]
        if rivals:
            files = f"{first.file} and {rivals[0].file}"
            raise UserError(f"Both {files} register the {kind.kind} {name!r}. Rename one of them.")
        return first


_registered: dict[tuple[str, str, str], Plugin] = {}
_loading: list[list[Plugin]] = []
_fingerprints_before_running: dict[str, str] = {}


def file_of(scope: dict[str, Any]) -> str:
    """From a module's globals."""
    return scope.get("__file__") or scope.get("__name__", "")


def register(plugin: Plugin, scope: dict[str, Any]) -> None:
    """`scope` is the globals of the module that registers it."""
    if not _loading or not scope.get("__name__", "").startswith(ENTRY_POINTS):
        _registered[plugin.kind, plugin.name, plugin.file] = plugin
    elif any((each.kind, each.name) == (plugin.kind, plugin.name) for each in _loading[-1]):
        raise UserError(f"The file registers the {plugin.kind} {plugin.name!r} twice. Rename one.")
    else:
        _loading[-1].append(plugin)


def catalogue(plugins: Iterable[str | PathLike[str]] = ()) -> Catalogue:
    """What is built in, with all of `./plugins`, the given folders, entry points and the running program."""
    folders = [Path(folder) for folder in plugins]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"The plugin folder {folder} does not exist. Give --plugins a folder of .py files.")
    return _collect(_files(shipped("plugins"), Path("plugins"), *folders), _load_entry_points())


def find(kind: type[Kind], name: str) -> Kind:
    """Looks in `./plugins` and entry points, whose code it must run, only for a name that is not at hand."""
    # A built-in file is named after what it registers, and the others may be slow to import.
    at_hand = _collect([path for path in _files(shipped("plugins")) if path.stem == name], ())
    return (at_hand if name in at_hand.names(kind) else catalogue()).get(kind, name)


def failure(error: BaseException, file: str, called: object = None) -> str:
    """`file, line N: the error`, at the plugin's own last line in the traceback, or at a function never entered."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "<frozen" not in frame.filename]
    own = [frame for frame in frames if frame.filename == file]
    frame = (own or [frame for frame in frames if frame.name == "<module>"] or frames)[-1]
    place = f"{frame.filename}, line {frame.lineno}"
    if not own and isinstance(called, FunctionType):
        place = f"{called.__code__.co_filename}, line {called.__code__.co_firstlineno}"
    return f"{place}: {type(error).__name__}: {one_line(error)}"


def _files(*folders: Path) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.glob("[!_.]*.py"))]


def _collect(files: list[Path], broken: Iterable[str]) -> Catalogue:
    found = Catalogue(broken=list(broken))
    # By content: the checkout's ./plugins and the wheel's copy of it are one file found twice.
    sources: dict[bytes, Path] = {}
    for path in files:
        try:
            sources.setdefault(path.read_bytes(), path.resolve())
        except OSError as error:
            found.broken.append(f"{path}: {error.strerror}")
    for source, path in sources.items():
        try:
            for plugin in _load_file(path, source):
                found.add(plugin)
        except (Exception, SystemExit) as error:
            found.broken.append(failure(error, str(path)))
    for plugin in _registered.values():
        found.add(plugin)
    return found


@cache
def _load_file(path: Path, source: bytes) -> list[Plugin]:
    module = ModuleType(f"{ENTRY_POINTS}.{path.stem}_{digest(path)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    _loading.append([])
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    finally:
        plugins = _loading.pop()
    return [replace(plugin, source=source) for plugin in plugins]


def _load_entry_points() -> list[str]:
    """Importing an entry point's module registers what it offers. Returns the failures."""
    broken = []
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except (Exception, SystemExit) as error:
            broken.append(f"the entry point {entry.name}, {failure(error, '')}")
    return broken
