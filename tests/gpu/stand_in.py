"""Stand-in devices. Their tensors are the CPU's, but say otherwise, and refuse to mix as a GPU's do."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
# A type that torch knows by name, and that no library treats specially.
FIRST, SECOND = (torch.device("mtia", index) for index in (0, 1))
_INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}
_ACROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "expand_as", "view_as", "is_set_to"}


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", CPU)


def placed(result, device):
    for each in tree_leaves(result):
        if isinstance(each, Tensor) and not each.is_sparse and not each.is_mkldnn:
            each.untyped_storage().place = device
    return result


class StandIn(TorchFunctionMode):
    operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__" and (attribute := getattr(function.__self__, "__name__", "")) in ("device", "is_cpu"):
            place = args[0].device if args[0].is_meta else place_of(args[0])
            return place if attribute == "device" else place == CPU
        if name == "__deepcopy__":
            return placed(function(*args), place_of(args[0]))
        if name in ("to", "cpu", "type_as"):
            return self._moved(name, *args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        places = {place_of(each) for each in tensors if each.dim() or place_of(each) != CPU}
        if name in ("numpy", "__array__") and places - {CPU}:
            raise TypeError("Cannot convert a tensor on a device to NumPy.")
        if name in _INDEXING | _ACROSS_DEVICES:
            places = (places - {CPU} if name in _INDEXING else set()) | {place_of(args[0])}
        if len(places) > 1:
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found {places}.")
        place = places.pop() if places else CPU
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            place, kwargs["device"] = torch.device(kwargs["device"]), CPU
            return placed(function(*args, **kwargs).clone(), place)
        result = function(*args, **kwargs)
        self.operations += place != CPU
        return result if place == CPU else placed(result, place)

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            device, dtype = place_of(args[0]), args[0].dtype
        else:
            device, dtype, *_ = (CPU, None) if name == "cpu" else torch._C._nn._parse_to(*args, **kwargs)
        device = device or place_of(tensor)
        return placed(tensor.to(dtype or tensor.dtype, copy=copy or device != place_of(tensor)), device)
