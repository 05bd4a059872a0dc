"""A user's network as data: its tree of modules, and its `forward` as a list of ATen operations.

Running one executes no stored code: each step names an operation from a fixed list, and its arguments are plain
values. Standard layers are rebuilt as torch's own, under their original names, so every method attaches as it did.
"""

import base64
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor, nn
from torch.nn.functional import pad

from ftn_platform.config import Settings
from ftn_platform.errors import UserError, root_cause
from ftn_platform.networks.network import Architecture, Network, Traits
from ftn_platform.networks.probe import TILE_ALIGNMENT, fastest_layout, with_tiling

FORMAT = 1

LAYERS: dict[str, type[nn.Module]] = {
    kind.__name__: kind
    for kind in (
        *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.Linear),
        *(nn.BatchNorm2d, nn.InstanceNorm2d, nn.GroupNorm, nn.PReLU),
    )
}
"""The layers that methods, α-maps and tiling tell from other modules."""

SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.truediv, operator.mod, operator.neg),
        *(operator.pow, operator.getitem, math.ceil, math.floor, math.trunc, round),
        *(torch.sym_max, torch.sym_min, torch.sym_int, torch.sym_float, torch.sym_sqrt),
    )
}

# Beside those that torch tags as pointwise. None touches a file, or reads memory that it has not checked or set.
_OPERATORS = """
    _convolution _softmax _to_copy _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact2d _weight_norm
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool2d addmm alias amax amin arange argmax argsort avg_pool1d
    avg_pool2d avg_pool3d baddbmm batch_norm bmm cat channel_shuffle chunk clone col2im complex concat constant_pad_nd
    contiguous conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution copy cumsum detach
    dot dropout einsum elu expand expand_as eye feature_dropout fft_fft2 fft_fftn fft_fftshift fft_ifft2 fft_ifftn
    fft_ifftshift fft_irfft2 fft_irfftn fft_rfft2 fft_rfftn fill flatten flip floor_divide full full_like gather gelu
    glu grid_sampler group_norm hardsigmoid hardswish hardtanh im2col imag index index_put index_select instance_norm
    layer_norm leaky_relu lift_fresh_copy linalg_norm linalg_vector_norm linear linspace log_softmax masked_fill matmul
    max max_pool2d mean meshgrid min mish mm movedim mT mv narrow new_full new_ones new_zeros norm numpy_T
    ones ones_like
    pad permute pixel_shuffle pixel_unshuffle prelu rand rand_like randn randn_like real reflection_pad2d relu6 repeat
    repeat_interleave replication_pad2d reshape reshape_as rms_norm roll rot90 scaled_dot_product_attention scatter
    select slice softmax softplus sort split split_with_sizes squeeze stack std sum swapaxes sym_numel sym_size t
    tensor_split tile to topk transpose type_as unbind unflatten unfold unsqueeze upsample_bicubic2d upsample_bilinear2d
    upsample_nearest2d var var_mean view view_as view_as_complex view_as_real where zero zeros zeros_like
"""


class Step(Settings):
    """In `args` and `kwargs`, `{"value": N}` is the input for 0, and otherwise the result of the Nth step.

    `{"weight": NAME}` is a parameter or buffer, and `{"torch": NAME}` a dtype or a layout. `{"device": null}` is the
    input's device, and `{"float": TEXT}` a number that JSON lacks.
    """

    op: str
    """`aten.NAME.OVERLOAD`, a function of sizes such as `floordiv`, or `module.NAME` to call a submodule."""
    args: list[Any] = Field([])
    kwargs: dict[str, Any] = Field({})


class Module(Settings):
    layer: str | None = None
    """A name in `LAYERS`, if it is such a layer."""
    options: dict[str, Any] = Field({})
    """That layer's constructor arguments."""
    parameters: list[str] = Field([])
    buffers: list[str] = Field([])
    constants: str | None = None
    """The tensors that a state dict lacks, as safetensors in base64."""
    steps: list[Step] | None = None
    """Its own `forward`, which returns the last step's result. Unset, it is a standard layer or only holds others."""


class Graph(Architecture):
    name: str = "graph"
    format: int = FORMAT
    colours: int = Field(ge=1, le=3)
    scale: int = Field(ge=1, le=16)
    padding: int = Field(ge=1, le=64)
    """The input is padded to a multiple of this."""
    minimum: PositiveInt = Field(le=64)
    """A shorter side is padded to this."""
    modules: dict[str, Module]
    """By name, each after its parent. The network itself is called `""`."""
    shared: dict[str, str] = Field({})
    """For each further name of a module or a parameter, its first name."""

    @field_validator("format")
    @classmethod
    def _is_readable(cls, found: int) -> int:
        if found != FORMAT:
            raise ValueError(f"the graph has format {found}, and this release reads {FORMAT}. Upgrade ftn-platform.")
        return found

    @property
    def traits(self) -> Traits:
        return Traits(colours=self.colours, scale=self.scale, padding=self.padding)

    def build(self) -> Network:
        raise UserError("A graph is built from its saved model, which has the weights.")

    def build_for(self, state: Mapping[str, Tensor]) -> Network:
        try:
            return self._assemble(state)
        except UserError:
            raise
        except Exception as error:  # Each kind of damage has its own error.
            raise UserError(f"The network's graph is damaged ({root_cause(error)}). Save the model again.") from None

    def _assemble(self, state: Mapping[str, Tensor]) -> Network:
        built: dict[str, nn.Module] = {}
        parameters: dict[str, nn.Parameter] = {}
        for name, description in self.modules.items():
            if name in self.shared:
                module = built[name] = built[self.shared[name]]
            else:
                module = built[name] = _empty_module(description, is_root=not name)
                for key in description.parameters:
                    path = f"{name}.{key}".lstrip(".")
                    first = parameters.setdefault(self.shared.get(path, path), nn.Parameter(state[path].clone()))
                    vars(module).pop(key, None)
                    module.register_parameter(key, first)
                for key in description.buffers:
                    module.register_buffer(key, state[f"{name}.{key}".lstrip(".")].clone())
                if description.constants:
                    for key, tensor in safetensors.torch.load(base64.b64decode(description.constants)).items():
                        module.register_buffer(key, tensor, persistent=False)
            if name:
                parent, _, child = name.rpartition(".")
                built[parent].add_module(child, module)
        network = built[""]
        assert isinstance(network, GraphNetwork)
        network.architecture = self
        return network.eval()


def operation(name: str) -> Callable[..., Any]:
    """The function that a step names. Refuses all but the listed ones."""
    if name in SIZE_FUNCTIONS:
        return SIZE_FUNCTIONS[name]
    if function := _allowed_operators().get(name):
        return function
    raise UserError(f"The operation {name[:80]!r} is not among those that a stored network may use.")


@cache
def _allowed_operators() -> dict[str, Callable[..., Any]]:
    listed, allowed = set(_OPERATORS.split()), {}
    for qualified in torch._C._dispatch_get_all_op_names():
        library, _, name = qualified.partition("::")
        packet, _, overload = name.partition(".")
        if library == "aten" and (not packet.startswith("_") or packet in listed):
            function = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if packet.removesuffix("_") in listed or torch.Tag.pointwise in function.tags:
                allowed[str(function)] = function
    return allowed


class _Program:
    """Checked steps. It frees each result after its last use, as Python would."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._functions = [None if step.op.startswith("module.") else operation(step.op) for step in steps]
        last_use = {value: index for index, step in enumerate(steps) for value in _values([step.args, step.kwargs])}
        self._freed: list[list[int]] = [[] for _ in steps]
        for value, index in last_use.items():
            self._freed[index].append(value)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __call__(self, module: nn.Module, x: Tensor) -> Tensor:
        values: list[Any] = [x]

        def resolve(argument: Any) -> Any:
            match argument:
                case list():
                    return list(map(resolve, argument))
                case {"value": int(index)}:
                    return values[index]
                case {"weight": str(name)}:
                    owner, _, key = name.rpartition(".")
                    layer = module.get_submodule(owner)
                    return layer._parameters[key] if key in layer._parameters else layer._buffers[key]
                case {"torch": str(name)}:
                    return _torch_constants()[name]
                case {"device": None}:
                    return x.device
                case {"float": str(text)}:
                    return float(text)
            return argument

        for step, function, freed in zip(self._steps, self._functions, self._freed, strict=True):
            call = function or module.get_submodule(step.op.removeprefix("module."))
            values.append(call(*resolve(step.args), **{key: resolve(each) for key, each in step.kwargs.items()}))
            for index in freed:
                values[index] = None
        return values[-1]


def _values(argument: Any) -> Iterator[int]:
    """The results that an argument refers to."""
    match argument:
        case {"value": int(index)}:
            yield index
        case list() | dict():
            for each in argument.values() if isinstance(argument, dict) else argument:
                yield from _values(each)


@cache
def _torch_constants() -> dict[str, object]:
    kinds = (torch.dtype, torch.layout, torch.memory_format)
    return {name: value for name, value in vars(torch).items() if isinstance(value, kinds)}


class GraphModule(nn.Module):
    _program: _Program

    def forward(self, x: Tensor) -> Tensor:
        return self._program(self, x)


class GraphNetwork(GraphModule, Network):
    """Takes any image size, by padding to one that the graph was checked for."""

    architecture: Graph

    @cached_property
    def traits(self) -> Traits:
        known = self.architecture.traits
        multiple = math.lcm(known.padding, TILE_ALIGNMENT)
        return with_tiling(self, replace(known, multiple=multiple, layout=fastest_layout(self, known.colours)))

    def forward(self, x: Tensor) -> Tensor:
        options, (height, width) = self.architecture, x.shape[-2:]
        if options.padding == options.minimum == 1:
            return super().forward(x)
        unit = options.padding
        rows, columns = ((torch.sym_max(side, options.minimum) + unit - 1) // unit * unit for side in (height, width))
        output = super().forward(pad(x, (0, columns - width, 0, rows - height), "replicate"))  # type: ignore[arg-type]
        return output[..., : height * options.scale, : width * options.scale]


def _empty_module(description: Module, is_root: bool) -> nn.Module:
    """The module with no tensors and no submodules."""
    layer: Any = LAYERS[description.layer] if description.layer else nn.Module
    kind = layer if description.steps is None else _with_steps(GraphNetwork if is_root else GraphModule, layer)
    module = kind.__new__(kind)
    if layer is nn.Module:
        nn.Module.__init__(module)
    else:
        options = {key: tuple(each) if isinstance(each, list) else each for key, each in description.options.items()}
        with torch.device("meta"):
            vars(module).update(vars(layer(**options)))
        # A weight that is derived at run time stays on the meta device, where it still tells its shape.
        for key in [key for key, parameter in module._parameters.items() if parameter is not None]:
            vars(module)[key] = module._parameters.pop(key).detach()  # type: ignore[union-attr]
    if isinstance(module, GraphModule):
        module._program = _Program(description.steps or [])
    return module


@cache
def _with_steps(base: type[nn.Module], layer: type[nn.Module]) -> type[nn.Module]:
    """The class of a module with its own `forward`, which methods still recognise as a `layer`."""
    return base if layer is nn.Module else type(base.__name__, (base, layer), {"__module__": __name__})
