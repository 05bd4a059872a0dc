"""Turning a user's network into a `Graph`, with `torch.export`. Nothing that it produces is stored as it is."""

import base64
import inspect
import math
from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, fx, nn
from torch.export import Dim

from ftn_platform.errors import UserError
from ftn_platform.networks.graph import LAYERS, SIZE_FUNCTIONS, Graph, Module, Step, operation
from ftn_platform.networks.network import Traits
from ftn_platform.networks.probe import clone, probe_input, quiet_tracing

# Some networks pad only when needed. Tracing at a prime size puts that padding into the graph.
_TRACED_SIZE = (131, 197)
# Images, height and width: even and odd, portrait and landscape.
_CHECKED_SIZES = ((1, 64, 128), (1, 67, 75), (3, 80, 66), (1, 72, 97))
_SMALL_SIDES = (32, 16, 8, 4, 3, 2, 1)
_ANY_SIDE = 2**15


@torch.library.custom_op("ftn::mark", mutates_args=())
def _mark(x: Tensor, name: str) -> Tensor:
    """Shows in the trace where a module's call begins, and, with its `name`, where it ends."""
    return x.clone()


_mark.register_fake(lambda x, name: x.clone())


@torch.no_grad()
def trace(network: nn.Module, traits: Traits, called: Collection[str]) -> Graph:
    """A graph that gives the output of `network`, which is float32 on the CPU, at every size that was tried.

    The submodules in `called` keep a `forward` of their own, so that hooks and copies of them work.
    """
    # A network that branches on its input's size may still take one path for all multiples of a stride.
    for padding in sorted({max(traits.padding, stride) for stride in (1, 16, 64)}):
        x = probe_input(network, 2, traits.colours, *(side + -side % padding for side in _TRACED_SIZE))
        modules, shared = _describe(network, x, called)
        graph = Graph(
            colours=traits.colours, scale=traits.scale, padding=padding, minimum=1, modules=modules, shared=shared
        )
        agrees = partial(_agrees, network, graph.build_for(network.state_dict()), graph)
        if all(agrees(*size) for size in _CHECKED_SIZES):
            minimum = 64
            for side in _SMALL_SIDES:
                if not (agrees(1, side, 40) and agrees(1, side, side)):
                    break
                minimum = side
            return graph.model_copy(update={"minimum": minimum})
    raise UserError("No one trace fits every size of image: its forward branches on the size, or fixes it.")


def _agrees(network: nn.Module, rebuilt: nn.Module, graph: Graph, count: int, *sides: int) -> bool:
    x = probe_input(network, count, graph.colours, *(side + -side % graph.padding for side in sides))
    with suppress(Exception):  # A user's network can raise any exception.
        torch.default_generator.manual_seed(0)  # It may add noise.
        expected = network(x.clone())
        torch.default_generator.manual_seed(0)
        return is_close(rebuilt(x.clone()), expected)
    return False


def is_close(output: Tensor, expected: Tensor) -> bool:
    return output.shape == expected.shape and bool((output - expected).abs().max() <= 1e-4 * expected.abs().max())


def _describe(network: nn.Module, x: Tensor, called: Collection[str]) -> tuple[dict[str, Module], dict[str, str]]:
    """The `modules` and `shared` of a graph."""
    inputs: dict[nn.Module, Tensor] = {}
    with ExitStack() as hooks:
        for module in map(network.get_submodule, {"", *called}):
            if module is network or not _is_standard(module):
                hooks.enter_context(module.register_forward_pre_hook(partial(_note_input, inputs), prepend=True))
        network(x.clone())

    modules, shared = {}, {}
    first: dict[object, str] = {}
    for name, module in network.named_modules(remove_duplicate=False):
        if first.setdefault(module, name) != name:
            modules[name], shared[name] = Module(), first[module]
            continue
        parameters = dict(module.named_parameters(recurse=False, remove_duplicate=False))
        for key, parameter in parameters.items():
            if first.setdefault(parameter, path := f"{name}.{key}".lstrip(".")) != path:
                shared[path] = first[parameter]
        buffers = dict(module.named_buffers(recurse=False, remove_duplicate=False))
        constants = {key: buffers.pop(key) for key in sorted(module._non_persistent_buffers_set & buffers.keys())}
        steps = None
        if module in inputs:
            units = [key for key, inner in module.named_modules() if key and (inner in inputs or _is_standard(inner))]
            steps = _steps(module, inputs[module], units, constants, is_root=not name)
        content = safetensors.torch.save({key: each.contiguous().clone() for key, each in constants.items()})
        layer = _layer(module)
        modules[name] = Module(
            layer=layer and layer.__name__,
            options=_options(module, layer) if layer else {},
            parameters=list(parameters),
            buffers=list(buffers),
            constants=base64.b64encode(content).decode() if constants else None,
            steps=steps,
        )
    return modules, shared


def _note_input(inputs: dict[nn.Module, Tensor], module: nn.Module, arguments: tuple[Any, ...]) -> None:
    inputs.setdefault(module, arguments[0].clone())


def _layer(module: nn.Module) -> type[nn.Module] | None:
    return next((kind for kind in LAYERS.values() if isinstance(module, kind)), None)


def _is_standard(module: nn.Module) -> bool:
    """Whether it is one of torch's layers, with that layer's `forward` and with weights that are not derived."""
    if not (layer := _layer(module)):
        return False
    same = all(getattr(type(module), name, None) is getattr(layer, name, None) for name in ("forward", "_conv_forward"))
    return same and all(getattr(module, key, None) is module._parameters.get(key) for key in ("weight", "bias"))


def _options(module: nn.Module, layer: type[nn.Module]) -> dict[str, Any]:
    names = [name for name in inspect.signature(layer).parameters if name not in ("device", "dtype")]
    values = {name: module.bias is not None if name == "bias" else getattr(module, name) for name in names}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def _steps(original: nn.Module, x: Tensor, units: list[str], constants: dict[str, Tensor], is_root: bool) -> list[Step]:
    """A module's `forward`, which calls its submodules `units` whole. It adds the tensors it needs to `constants`."""

    def begin(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return ((_mark(arguments[0], ""),), {}) if len(arguments) == 1 and not options else None

    def end(name: str, _: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any], output: Tensor) -> Any:
        return _mark(output, name) if len(arguments) == 1 and not options else None

    module = clone(original)
    for name in units:
        # A standard layer is rebuilt with no hooks, so the user's are traced around it. Other units hold their own.
        is_standard = _is_standard(unit := module.get_submodule(name))
        unit.register_forward_pre_hook(begin, prepend=not is_standard, with_kwargs=True)
        unit.register_forward_hook(partial(end, name), prepend=is_standard, with_kwargs=True)
    with quiet_tracing():
        program = torch.export.export(module, (x.clone(),), dynamic_shapes=([Dim.AUTO] * x.ndim,), strict=False)

    signature, nodes = program.graph_signature, list(program.graph.nodes)
    (image,) = (node for node in nodes if node.name in signature.user_inputs)
    for side in image.meta["val"].shape[2:] if is_root else ():
        bounds = program.range_constraints.get(side.node.expr) if isinstance(side, torch.SymInt) else None
        if bounds is not None and bounds.upper < _ANY_SIDE:
            raise UserError(f"Its forward takes another path for a side above {bounds.upper} pixels.")
    references: dict[fx.Node, Any] = {image: {"value": 0}}
    weights = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    for node in nodes:
        if node.name in signature.inputs_to_lifted_tensor_constants:
            weights[node.name] = f"_constant_{len(constants)}"
            constants[weights[node.name]] = program.constants[signature.inputs_to_lifted_tensor_constants[node.name]]
        if node.name in weights:
            references[node] = {"weight": weights[node.name]}

    steps = []
    for node, (op, arguments, options) in _needed_calls(nodes).items():
        if not op.startswith("module."):
            operation(op)
        encode = partial(_encode, references)
        steps.append(Step(op=op, args=encode(arguments), kwargs={key: encode(each) for key, each in options.items()}))
        references[node] = {"value": len(steps)}
    return steps


_Call = tuple[str, Any, dict[str, Any]]
"""An operation's name and arguments."""


def _needed_calls(nodes: list[fx.Node]) -> dict[fx.Node, _Call]:
    """What the output depends on, in order. The nodes between two marks become one call of a module."""
    calls: dict[fx.Node, _Call] = {}
    needed: set[fx.Node] = set()
    begun: list[fx.Node] = []
    for node in nodes:
        if node.target is torch.ops.ftn.mark.default:
            if name := node.args[1]:
                calls[node] = (f"module.{name}", begun.pop().args[:1], {})
            else:
                calls[node] = ("aten.alias.default", node.args[:1], {})
                begun.append(node)
        elif node.op == "output":
            calls[node] = ("aten.alias.default", node.args[0], {})
            needed.add(node)
        elif node.op != "placeholder":
            names = (name for name, function in SIZE_FUNCTIONS.items() if function is node.target)
            calls[node] = (next(names, str(node.target)), node.args, dict(node.kwargs))
            if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable and not begun:
                needed.add(node)
    for node, (_, arguments, options) in reversed(calls.items()):
        if node in needed:
            fx.node.map_arg((arguments, options), needed.add)
    return {node: call for node, call in calls.items() if node in needed}


def _encode(references: dict[fx.Node, Any], argument: Any) -> Any:
    match argument:
        case fx.Node():
            return references[argument]
        case list() | tuple():
            return [_encode(references, each) for each in argument]
        case torch.device():
            return {"device": None}
        case torch.dtype() | torch.layout() | torch.memory_format():
            return {"torch": str(argument).removeprefix("torch.")}
        case float() if not math.isfinite(argument):
            return {"float": str(argument)}
        case None | bool() | int() | float() | str():
            return argument
    raise UserError(f"It passes a {type(argument).__name__} to an operation, which a graph cannot hold.")
