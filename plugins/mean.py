import torch

from ablation_hooks import Site, register_hook


def average(z: torch.Tensor, site: Site) -> dict[str, torch.Tensor]:
    return {"mean": z[site.mask].mean(dim=0)}


@register_hook("mean", prepare=average, positionwise=True)
def mean(z: torch.Tensor, site: Site) -> torch.Tensor:
    """The head's mean output on the language's tokens, padding left out."""
    return site.prepared["mean"].expand_as(z)
