"""Hooks by name: those registered in Python, in plugin files, and by entry points."""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import entry_points
from os import PathLike
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from ablation_hooks.bundled import shipped
from ablation_hooks.digests import digest, function_digest, source_digest
from ablation_hooks.errors import UserError, first_line, unknown

ENTRY_POINTS = "ablation_hooks.plugins"

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Hook:
    name: str
    function: Callable[..., Any]
    prepare: Callable[..., Any] | None
    sample_size: int
    positionwise: bool
    file: str
    source: str | None = None
    """The digest of its file, if that is a plugin file."""

    def fingerprint(self) -> str:
        if self.source:
            return self.source
        now = self._state()
        return _states_before_running.get(now, now)

    @contextmanager
    def running(self) -> Iterator[None]:
        """What a hook changes by itself, such as a cache or a log, does not make it another hook."""
        before = self.fingerprint()
        try:
            yield
        finally:
            _states_before_running[self._state()] = before

    def _state(self) -> str:
        return self.source or digest(function_digest(self.function), function_digest(self.prepare), self.sample_size)


@dataclass
class Catalogue:
    """Every hook on offer, and the plugins that failed to load."""

    claims: dict[str, list[Hook]] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)

    def add(self, hook: Hook) -> None:
        rivals = self.claims.setdefault(hook.name, [])
        if not any(Path(rival.file).resolve() == Path(hook.file).resolve() for rival in rivals):
            rivals.append(hook)

    def get(self, name: str) -> Hook:
        if name not in self.claims:
            if self.broken:
                raise UserError(f"The hook {name!r} was not found. Mend what may define it: {'; '.join(self.broken)}")
            raise unknown("hook", name, sorted(self.claims))
        first, *rivals = self.claims[name]
        if rivals:
            raise UserError(f"Both {first.file} and {rivals[0].file} register the hook {name!r}. Rename one of them.")
        return first


_registered: dict[tuple[str, str], Hook] = {}
_loading: list[list[Hook]] = []
_states_before_running: dict[str, str] = {}


def register_hook(
    name: str, *, prepare: Callable[..., Any] | None = None, sample_size: int = 128, positionwise: bool = False
) -> Callable[[Function], Function]:
    """Register `function(z, site)` as what ablated heads put out in place of `z`, `[batch, position, head, d_head]`.

    `prepare(z, site)` is called for each layer on `sample_size` reference examples, and returns a dict of tensors that
    the hook finds in `site.prepared`. `positionwise` promises that the result at a position depends on neither the
    other positions nor their number.
    """
    if not isinstance(name, str) or not name:
        raise UserError('register_hook takes the hook\'s name: write @register_hook("name") above the function.')
    if sample_size < 1:
        raise UserError(f"The sample_size of the hook {name!r} must be 1 or more.")
    caller = sys._getframe(1).f_globals
    file = caller.get("__file__") or caller.get("__name__", "")

    def register(function: Function) -> Function:
        hook = Hook(name, function, prepare, sample_size, positionwise, file)
        if _loading and caller.get("__name__", "").startswith(ENTRY_POINTS):
            if any(each.name == name for each in _loading[-1]):
                raise UserError(f"The file registers the hook {name!r} twice. Rename one.")
            _loading[-1].append(hook)
        else:
            _registered[name, file] = hook
        return function

    return register


def catalogue(plugins: Iterable[str | PathLike[str]] = ()) -> Catalogue:
    """The built-in hooks, with those of `./plugins`, the given folders, entry points and the running program."""
    folders = [Path(folder) for folder in plugins]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"The plugin folder {folder} does not exist. Give --plugins a folder of .py files.")
    return _collect([shipped("plugins"), Path("plugins"), *folders], _load_entry_points())


def find_hook(name: str) -> Hook:
    """Looks in `./plugins` and entry points, whose code it must run, only for a name that is not at hand."""
    at_hand = _collect([shipped("plugins")], ())
    return (at_hand if name in at_hand.claims else catalogue()).get(name)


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
    return f"{place}: {type(error).__name__}: {first_line(error)}"


def _collect(folders: list[Path], broken: Iterable[str]) -> Catalogue:
    found = Catalogue(broken=list(broken))
    # By content: the checkout's ./plugins and the wheel's copy of it are one file found twice.
    sources: dict[bytes, Path] = {}
    for path in (path for folder in folders for path in sorted(folder.glob("[!_.]*.py"))):
        try:
            sources.setdefault(path.read_bytes(), path.resolve())
        except OSError as error:
            found.broken.append(f"{path}: {error.strerror}")
    for source, path in sources.items():
        try:
            for hook in _load_file(path, source):
                found.add(hook)
        except (Exception, SystemExit) as error:
            found.broken.append(failure(error, str(path)))
    for hook in _registered.values():
        found.add(hook)
    return found


@cache
def _load_file(path: Path, source: bytes) -> list[Hook]:
    module = ModuleType(f"{ENTRY_POINTS}.{path.stem}_{digest(path)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    _loading.append([])
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    finally:
        hooks = _loading.pop()
    return [replace(hook, source=source_digest(source)) for hook in hooks]


def _load_entry_points() -> list[str]:
    """Importing an entry point's module registers its hooks. Returns the failures."""
    broken = []
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except (Exception, SystemExit) as error:
            broken.append(f"the entry point {entry.name}, {failure(error, '')}")
    return broken
