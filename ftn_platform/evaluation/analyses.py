"""A dial's parameter and operation counts, its filters' distance from the base's, and sample outputs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ftn_platform.evaluation.alpha_sweep import evenly_spaced
from ftn_platform.evaluation.evaluator import Evaluator
from ftn_platform.inference import Dial
from ftn_platform.inference.tiling import run_padded
from ftn_platform.methods.filters import FILTER_LAYERS

SIDE = 256


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


@torch.no_grad()
def complexity(dial: Dial) -> dict[str, float]:
    """The paper's Table 3: parameters, and billions of multiply-adds for a 256×256 input.

    `gmacs` includes computing the filters. After folding, a dial costs `base_gmacs`.
    """
    x = next(dial.parameters()).new_zeros(1, dial.traits.colours, SIDE, SIDE)

    def gmacs(run: Callable[[], Tensor]) -> float:
        with FlopCounterMode(display=False) as counter:
            run()
        return counter.get_total_flops() / 2e9

    return {
        "parameters": count_parameters(dial),
        "base_parameters": count_parameters(dial.network),
        "gmacs": gmacs(lambda: dial(x, alpha=0.5)),
        "base_gmacs": gmacs(lambda: dial.network(x.clone())),
    }


@torch.no_grad()
def filter_distance(dial: Dial) -> dict[str, float]:
    """The paper's Table 2, between α = 0 and 1: the mean absolute error, and each filter's cosine, averaged.

    It is empty for a method that leaves the filters alone and adds layers.
    """
    if not dial.folds:
        return {}
    base, adapted = (
        [layer.weight.flatten(1) for layer in network.modules() if isinstance(layer, FILTER_LAYERS)]
        for network in (dial.network, dial.fold(1))
    )
    errors = torch.cat([(one - other).abs().flatten() for one, other in zip(base, adapted, strict=True)])
    cosines = torch.cat([torch.cosine_similarity(one, other, dim=1) for one, other in zip(base, adapted, strict=True)])
    return {"filter_mae": errors.mean().item(), "filter_cosine": cosines.mean().item()}


@torch.no_grad()
def samples(dial: Dial, evaluator: Evaluator) -> dict[str, Tensor]:
    """The evaluator's first image through the dial, as 8-bit (C, H, W) images.

    `levels` holds the levels shown, and for each of them `input/N` is the input, `outputs/N` a stack over
    evenly spaced α, and `ramp/N` the output as α rises from the left edge to the right.
    """
    entry, content = next(iter(evaluator.images))
    clean, task = evaluator.clean(entry, content), evaluator.task
    levels = (
        [level for level in task.evaluation_levels(3) if evaluator.has(entry, level)]
        if task.input_follows_level
        else task.levels[:1]
    )
    networks = [dial.at(alpha) for alpha in evenly_spaced(6)]
    images = {"clean": clean[0]}
    for index, level in enumerate(levels):
        degraded = evaluator.degraded(clean, entry, level)
        ramp = torch.linspace(0, 1, degraded.shape[3]).expand(1, 1, *degraded.shape[2:]).to(degraded)
        images[f"input/{index}"] = degraded[0]
        images[f"outputs/{index}"] = torch.cat([evaluator.output(network, degraded) for network in networks])
        images[f"ramp/{index}"] = run_padded(dial, dial.traits, degraded, ramp)[0]
    pixels = {name: image.clamp(0, 1).mul(255).round().byte() for name, image in images.items()}
    return pixels | {"levels": torch.tensor(levels)}
