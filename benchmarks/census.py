"""Build a tiny random model of every text type in transformers, and compare its ablations with weight surgery.

    python benchmarks/census.py [--sweeps] [MODEL_TYPE ...]

The surgery shares nothing with the package: it finds modules by their names, and counts heads as the model's own
attributes do. The exit status is 1 if any ablation differs from it.
"""

import argparse
import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

import torch
from census_models import MAPPINGS, inputs_for, tiny_model, tiny_tokenizer
from census_surgery import has_heads, mlp_weights, projections, scaled, value_weights

from ablation_hooks import UserError, ablate, sweep
from ablation_hooks.engine.executor import forward
from ablation_hooks.errors import one_line
from ablation_hooks.modeling.model_map import encoder_parts, map_of
from ablation_hooks.modeling.sites import layout_of

VERIFIED, NO_ATTENTION, UNBUILT, REFUSED, WRONG = "verified", "no attention", "not built small", "refused", "WRONG"


def mismatch(model: Any, names: list[str], weights: list[torch.Tensor]) -> str | None:
    """Ablating `names` must equal zeroing `weights`, and must change something."""
    inputs = inputs_for(model)
    baseline = model(**inputs).logits
    with ablate(model, names):
        ablated = model(**inputs).logits
    with scaled(weights, 0):
        expected = model(**inputs).logits
    finite = baseline.isfinite()
    error, effect = (float((each - expected)[finite].abs().max()) for each in (ablated, baseline))
    return None if error < 1e-3 * effect else f"{'+'.join(names)} is off by {error:.2g}, for an effect of {effect:.2g}"


def head_faults(model: Any) -> Iterator[str | None]:
    found, expected = {str(layer): len(own) for layer, own in layout_of(model).items() if own}, projections(model)
    if found != {name: heads for name, (_, heads) in expected.items()}:
        yield f"the layout is {found}, not { ({name: heads for name, (_, heads) in expected.items()}) }"
        return
    # Layers that share their weights can only be operated on together.
    sharing: dict[int, list[str]] = {}
    for name, (weight, _) in expected.items():
        sharing.setdefault(weight.data_ptr(), []).append(name)
    for turn, names in enumerate(sharing.values(), start=1):
        weight, heads = expected[names[0]]
        yield mismatch(model, [f"{name}H{turn % heads}" for name in names], [weight.chunk(heads)[turn % heads]])


def values_agree(model: Any) -> bool:
    """Whether the slices are heads by a second route too: zeroing one key/value head's rows of the value weights."""
    found = value_weights(model)
    return found is not None and mismatch(model, *found) is None


def mlp_outcome(model: Any) -> tuple[str, str]:
    try:
        found = [str(layer) for layer, own in layout_of(model, mlp=True).items() if own and layer.kind == "mlp"]
    except UserError as error:
        return REFUSED, str(error)
    expected = mlp_weights(model)
    if sorted(found) != sorted(expected):
        return WRONG, f"the MLPs are {found}, not {list(expected)}"
    sharing: dict[int, list[str]] = {}
    for name, weights in expected.items():
        sharing.setdefault(weights[0].data_ptr(), []).append(name)
    fault = next(filter(None, (mismatch(model, names, expected[names[0]]) for names in sharing.values())), None)
    return (WRONG, fault) if fault else (VERIFIED, "")


def sweep_outcome(model: Any) -> tuple[str, str, str]:
    """A sweep of each layer must equal `with ablate`, whichever executor it takes."""
    rows = [
        {name: ids[row, : ids.shape[1] - row] for name, ids in inputs_for(model).items() if "_ids" in name}
        for row in (0, 1)
    ]

    def logit(outputs: Any, batch: Any) -> torch.Tensor:
        return outputs.logits[:, 4, 7]

    grid = "layer" if map_of(model).why_no_mlps or encoder_parts(model) else "layer,mlp"
    with TemporaryDirectory() as out:
        options: dict[str, Any] = {"data": {"en": [0, 1]}, "score": logit, "encode": rows.__getitem__, "dtype": "fp32"}
        run = sweep(model, tiny_tokenizer(), grid=grid, out=out, **options)
        found, what = run.examples(), f"sweeps by the {run.manifest['executor']} executor"
    for condition, own in found[found["item"] == 1].groupby("condition", observed=True):
        with ablate(model, str(condition)):
            expected = float(logit(forward(model, {name: ids[None] for name, ids in rows[1].items()}), None))
        if abs(own["logit"].item() - expected) > 1e-3:
            return what, WRONG, f"{condition} scores {own['logit'].item():.4f}, not {expected:.4f}"
    return what, VERIFIED, ""


def outcomes(kind: str, model_type: str, sweeps: bool) -> Iterator[tuple[str, str, str]]:
    """What was examined, the outcome and its reason."""
    try:
        model = tiny_model(kind, model_type)
    except Exception as error:
        yield "heads", UNBUILT, one_line(error)
        return
    try:
        map_of(model)
    except UserError as error:
        yield "heads", REFUSED if has_heads(model) else NO_ATTENTION, str(error)
        return
    try:
        fault = next(filter(None, head_faults(model)), None)
        yield ("heads", WRONG, fault) if fault else ("heads", VERIFIED, "")
        if values_agree(model):
            yield "heads, by their value weights too", VERIFIED, ""
        yield "MLP blocks", *mlp_outcome(model)
        if sweeps:
            yield sweep_outcome(model)
    except UserError as error:
        yield "use", REFUSED, str(error)
    except Exception as error:
        yield "heads", WRONG, f"{type(error).__name__}: {one_line(error)}"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("types", nargs="*", metavar="MODEL_TYPE", help="default: all")
    parser.add_argument("--sweeps", action="store_true", help="also compare a sweep of each model with `with ablate`")
    arguments = parser.parse_args()
    chosen, counts = arguments.types, Counter[tuple[str, str, str]]()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    for kind, mapping in MAPPINGS.items():
        for model_type in (each for each in mapping if each in chosen or not chosen):
            for what, outcome, reason in outcomes(kind, model_type, arguments.sweeps):
                counts.update([(what, kind, outcome), (what, "all", outcome)])
                if outcome != VERIFIED or "loop" in what:
                    print(f"{kind} {model_type}, {what}: {outcome}: {reason[:300]}", flush=True)
    names = [VERIFIED, REFUSED, WRONG, NO_ATTENTION, UNBUILT]
    for what, kind in sorted({key[:2] for key in counts}, key=lambda key: (key[0].lower(), key[1] == "all", key[1])):
        own = [f"{counts[what, kind, name]} {name}" for name in names if counts[what, kind, name]]
        print(f"{what}, {kind}: {', '.join(own)}")
    verified, *others = (counts["heads", "all", name] for name in names[:3])
    print(f"Verified: {verified / max(verified + sum(others), 1):.1%} of those with heads that can be built small.")
    raise SystemExit(any(outcome == WRONG for _, _, outcome in counts))


if __name__ == "__main__":
    main()
