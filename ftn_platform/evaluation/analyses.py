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
_SAMPLE_IMAGES = 3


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
    if any(weight.is_meta for weight in base):  # A stored graph derives these filters at run time.
        return {}
    errors = torch.cat([(one - other).abs().flatten() for one, other in zip(base, adapted, strict=True)])
    cosines = torch.cat([torch.cosine_similarity(one, other, dim=1) for one, other in zip(base, adapted, strict=True)])
    return {"filter_mae": errors.mean().item(), "filter_cosine": cosines.mean().item()}


@torch.no_grad()
def samples(dial: Dial, evaluator: Evaluator) -> dict[str, Tensor]:
    """The evaluator's first few images through a calibrated dial, as 8-bit (C, H, W) images.

    `clean` is the first image, and `levels` holds the levels shown. For each of them `input/N` is the input,
    `calibrated/N` the output at the calibrated α, `outputs/N` a stack over evenly spaced α, and `ramp/N` the output as
    α rises from the left edge to the right. Further images have no ramp, and their names start with `1/`, `2/`…
    """
    assert dial.calibration is not None
    networks = [dial.at(alpha) for alpha in evenly_spaced(6)]
    tensors: dict[str, Tensor] = {}
    for number, (entry, content) in enumerate(evaluator.images.subset(evaluator.images.entries[:_SAMPLE_IMAGES])):
        known = [level for level in dial.calibration.levels if evaluator.has(entry, level)]
        middle = known[len(known) // 2]
        levels = list(dict.fromkeys([known[0], middle, known[-1]])) if evaluator.task.input_follows_level else [middle]
        clean = evaluator.clean(entry, content)
        images = {"clean": clean[0]}
        for index, level in enumerate(levels):
            degraded = evaluator.degraded(clean, entry, level)
            images[f"input/{index}"] = degraded[0]
            images[f"calibrated/{index}"] = evaluator.output(dial.at(dial.alpha_for(level)), degraded)[0]
            images[f"outputs/{index}"] = torch.cat([evaluator.output(network, degraded) for network in networks])
            if number == 0:
                ramp = torch.linspace(0, 1, degraded.shape[3]).expand(1, 1, *degraded.shape[2:]).to(degraded)
                images[f"ramp/{index}"] = run_padded(dial, dial.traits, degraded, ramp)[0]
        prefix = f"{number}/" if number else ""
        tensors |= {prefix + name: image.clamp(0, 1).mul(255).round().byte() for name, image in images.items()}
        tensors[f"{prefix}levels"] = torch.tensor(levels)
    return tensors
