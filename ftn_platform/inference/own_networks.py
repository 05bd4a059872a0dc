"""Describing a dial's base for its saved model, also where the base is of the user's own class."""

import logging
from typing import TYPE_CHECKING

import torch

from ftn_platform.errors import UserError, root_cause
from ftn_platform.methods import training_mode
from ftn_platform.networks import Architecture, architecture_of, clone, preserve_rng, probe_input

if TYPE_CHECKING:
    from ftn_platform.inference.dial import Dial

log = logging.getLogger(__name__)


def describe_base(dial: "Dial") -> Architecture | None:
    """What rebuilds the base: its options, or else its graph. None, with a warning, if it has no graph."""
    if architecture := architecture_of(dial.network):
        return architecture
    try:
        with preserve_rng(dial), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            return _graph(clone(dial).cpu().float().to(memory_format=torch.contiguous_format).eval())
    except Exception as error:  # A user's network can raise any exception, and the weights must still be saved.
        log.warning(
            "The network cannot be stored as a graph, so this file has its weights alone, and only Python can load "
            "it, given the network's class. %s",
            error if isinstance(error, UserError) else root_cause(error),
        )
        return None


def _graph(dial: "Dial") -> Architecture:
    from ftn_platform.networks.tracing import is_close, trace  # torch.export takes seconds to import.

    traits = dial.traits
    with training_mode(dial.train_mode_modules):  # In evaluation mode, these would use cached weights.
        graph = trace(dial.network, traits, () if dial.folds else dial.adapter.layers)
    rebuilt = type(dial)(graph.build_for(dial.network.state_dict()), dial.method)
    rebuilt.load_state_dict(dial.state_dict())
    x, outputs = probe_input(dial, 1, traits.colours, 64, 64), []
    for each in (rebuilt, dial):
        with torch.no_grad():
            torch.default_generator.manual_seed(0)
            outputs.append(each(x.clone(), 0.7))
    if not is_close(*outputs):
        raise UserError(f"{dial.method.label} gives another output on the graph than on the network.")
    return graph
