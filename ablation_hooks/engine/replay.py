"""Skipping a model's lower layers: they hand back what they returned in an earlier forward pass.

The model's own code still runs around them, with its masks, rotations and final norm.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

from torch import Tensor, nn


@contextmanager
def replacing_forward(forwards: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """By module. Accelerate's device maps put a `forward` of their own on a module, which is given back."""
    own = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, before in own.items():
            if before is None:
                vars(module).pop("forward", None)
            else:
                vars(module)["forward"] = before


class _Reached(Exception):
    pass


def input_of(module: nn.Module, run: Callable[[], Any]) -> Tensor:
    """The first argument that `module` gets in the forward pass `run`, which stops there."""
    found: list[Tensor] = []

    def stop(*args: Any, **kwargs: Any) -> None:
        found.append(args[0] if args else kwargs["hidden_states"])
        raise _Reached

    with suppress(_Reached), replacing_forward({module: stop}):
        run()
    return found[0]


class LayerCache:
    """The layers' outputs in one forward pass, in the order of the calls: ALBERT calls one module many times."""

    def __init__(self, blocks: Iterable[nn.Module]) -> None:
        self._blocks = list(dict.fromkeys(blocks))
        self.outputs: list[Any] = []
        self.current = -1
        """The call under way."""

    def recording(self) -> AbstractContextManager[None]:
        def record(own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self.current += 1
            output = own(*args, **kwargs)
            # A copy, since the next layer may change its input in place.
            self.outputs.append(cloned(output))
            return output

        self.outputs = []
        return self._wrapping(record)

    def replaying(self, count: int, take: Callable[[Any], Any] | None = None) -> AbstractContextManager[None]:
        """The first `count` calls return `take` of what they returned before; by default, a copy."""

        def replay(own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self.current += 1
            return (take or cloned)(self.outputs[self.current]) if self.current < count else own(*args, **kwargs)

        return self._wrapping(replay)

    def _wrapping(self, wrapper: Callable[..., Any]) -> AbstractContextManager[None]:
        self.current = -1
        return replacing_forward({block: partial(wrapper, block.forward) for block in self._blocks})


def cloned(output: Any) -> Any:
    if isinstance(output, tuple | list):
        return type(output)([cloned(output[0]), *output[1:]])
    return output.clone()
