import torch

from ablation_hooks import Site, register_hook


@register_hook("zero", positionwise=True)
def zero(z: torch.Tensor, site: Site) -> torch.Tensor:
    """Zero, as if the head were pruned."""
    return torch.zeros_like(z)
