import torch

from ablation_hooks import Site, UserError, register_hook


def keep_donors(z: torch.Tensor, site: Site) -> dict[str, torch.Tensor]:
    if len(set(site.seeds)) < 2:
        raise UserError("The hook 'resample' needs at least two different examples to draw from.")
    return {"tokens": z[site.mask], "lengths": site.mask.sum(dim=1), "seeds": torch.tensor(site.seeds)}


@register_hook("resample", prepare=keep_donors, sample_size=32)
def resample(z: torch.Tensor, site: Site) -> torch.Tensor:
    """The head's output on another example of the language, drawn by the seed.

    The donor is stretched or squeezed to the example's length: first token to first, last to last, and each one
    between to the nearest at the same relative position.
    """
    tokens, lengths, donor_seeds = (site.prepared[name] for name in ("tokens", "lengths", "seeds"))
    seeds = torch.tensor(site.seeds).to(z.device, non_blocking=True)[:, None]
    # Equal seeds mean equal tokens: an example is never its own donor.
    others = donor_seeds != seeds
    donor = (others.cumsum(dim=1) <= seeds % others.sum(dim=1, keepdim=True)).sum(dim=1, keepdim=True)
    position = (site.mask.cumsum(dim=1) - 1).clamp(min=0)
    last = (site.mask.sum(dim=1, keepdim=True) - 1).clamp(min=1)
    nearest = (2 * position * (lengths[donor] - 1) + last) // (2 * last)
    return tokens[(lengths.cumsum(dim=0) - lengths)[donor] + nearest]
