"""A checkpoint that ftn exported or that spandrel recognises, as a base that needs no phase 1."""

import hashlib
import math
import re
import warnings
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.networks.network import Architecture, Network, Traits
from ftn_platform.networks.probe import TILE_ALIGNMENT, M, clone, fastest_layout, probe_input, with_tiling
from ftn_platform.networks.state_files import ExportMetadata, decode_state

if TYPE_CHECKING:
    from spandrel import ImageModelDescriptor

MAX_CHECKPOINT_BYTES = 8_000_000_000

_STORED_COPY = re.compile(r"/pretrained/(?P<hash>[0-9a-f]{16})/[^/]+$")


class Pretrained(Architecture):
    name: str = "pretrained"
    checkpoint: str = Field(min_length=1)
    """A checkpoint's file or URL, or a model, which gives its base. Setting it chooses this network."""

    @property
    def traits(self) -> Traits:
        return _inspect(self, self._content())[0]

    @property
    def metadata(self) -> ExportMetadata:
        return _inspect(self, self._content())[1]

    def inputs(self) -> dict[str, Any]:
        return {"name": self.name, "sha256": hashlib.sha256(self._content()).hexdigest()}

    def stored(self, folder: UPath) -> "Pretrained":
        """Copies the checkpoint into `folder`, which workers can read, and returns options that use the copy.

        The copy's folder is named by its hash. A copy that is there already is replaced if it is damaged.
        """
        copy = storage.keep_copy(folder, storage.locate(self.checkpoint).name, self._content())
        return self.model_copy(update={"checkpoint": str(copy)})

    def build(self) -> Network:
        from ftn_platform.networks import stored_architecture  # Its registry holds this class.

        state, metadata = self._read()
        if not metadata.network:
            return self.build_for(state)
        return self._loaded(stored_architecture(metadata.network).build_for(state), state, "the network that it names")

    def build_like(self, network: nn.Module) -> nn.Module:
        """A copy of `network` with this checkpoint's weights. Refuses a checkpoint of another architecture."""
        import spandrel

        state, metadata = self._read()
        if isinstance(network, PretrainedNetwork):  # The two files may name the same layers differently.
            other = self.build()
            if isinstance(other, PretrainedNetwork):
                state = {
                    network.keys.get(f"model.{key}", key): value for key, value in other.model.state_dict().items()
                }
        elif state.keys() != network.state_dict().keys():
            state = spandrel.canonicalize_state_dict(state)
        if metadata.network and isinstance(network, Network) and metadata.network["name"] == network.architecture.name:
            options = network.architecture.model_dump(mode="json")
            if differing := [key for key, value in options.items() if metadata.network.get(key) != value]:
                raise self._misfit("the base", f"its network.{differing[0]} differs")
        return self._loaded(clone(network), state, "the base")

    @torch.random.fork_rng([])  # spandrel draws random weights before it loads the real ones.
    def build_for(self, state: Mapping[str, Tensor]) -> Network:
        import spandrel  # Imports every architecture it has.

        try:
            state = spandrel.canonicalize_state_dict(dict(state))
            with warnings.catch_warnings(action="ignore"):
                descriptor = spandrel.MAIN_REGISTRY.load(dict(state))
        except Exception:  # A loader that misidentifies the architecture can raise any exception.
            raise UserError(
                f"spandrel does not recognise {self.checkpoint}. Build the network in Python, save "
                "ftn.attach(net, ftn.DNI()) with its `save`, and give that folder in its place."
            ) from None
        if not isinstance(descriptor, spandrel.ImageModelDescriptor):
            raise UserError(f"{self.checkpoint} is an inpainting network, and no task here gives it a mask.")
        channels = descriptor.input_channels, descriptor.output_channels
        if channels not in ((1, 1), (3, 3)) and not _is_ffdnet(descriptor):
            raise UserError(
                f"{self.checkpoint} turns {channels[0]} channel(s) into {channels[1]}. "
                "Give a network from grey to grey, or from RGB to RGB."
            )
        return PretrainedNetwork(self, descriptor, _original_keys(state, descriptor))

    def _loaded(self, network: M, state: Mapping[str, Tensor], role: str) -> M:
        shapes = {key: tensor.shape for key, tensor in network.state_dict().items()}
        if unlike := [key for key in {**shapes, **state} if getattr(state.get(key), "shape", None) != shapes.get(key)]:
            raise self._misfit(role, f"they differ in '{unlike[0]}'")
        network.load_state_dict({key: state[key] for key in shapes})
        return network

    def _misfit(self, role: str, why: str) -> UserError:
        return UserError(
            f"{self.checkpoint} has another architecture than {role}: {why}. "
            "Give a checkpoint of the same architecture and size."
        )

    def _read(self) -> tuple[dict[str, Tensor], ExportMetadata]:
        content = self._content()
        try:
            state, text = decode_state(content)
        except Exception:  # Each kind of damage has its own error.
            raise UserError(
                f"{self.checkpoint} is damaged, or holds more than weights, such as code, which is never run. "
                "Save the network's state_dict() alone, as .pth or .safetensors."
            ) from None
        return state, ExportMetadata.parse(text, self.checkpoint)

    def _content(self) -> bytes:
        if self.checkpoint.startswith("models:"):
            raise UserError(
                f"A file is needed here. Write one with `ftn export {self.checkpoint} base.safetensors --alpha 0`. "
                "In Python, ftn.load(ADDRESS).network is the model's base."
            )
        path = storage.locate(self.checkpoint)
        if not storage.retrying(path, path.is_file):
            raise UserError(f"The checkpoint {self.checkpoint} does not exist. Give a .pth or .safetensors file.")
        if storage.retrying(path, path.stat).st_size > MAX_CHECKPOINT_BYTES:
            raise UserError(f"{self.checkpoint} is over the limit of {MAX_CHECKPOINT_BYTES // 10**9} GB.")
        content = storage.retrying(path, path.read_bytes)
        if (copy := _STORED_COPY.search(path.path)) and copy["hash"] != _short_hash(content):
            raise UserError(
                f"The stored copy {self.checkpoint} is damaged. "
                "Run the command again with the original as network.checkpoint, which replaces the copy."
            )
        return content


class PretrainedNetwork(Network):
    """A spandrel model that takes any image size, padding as spandrel does. It keeps its checkpoint's keys."""

    def __init__(self, options: Pretrained, descriptor: "ImageModelDescriptor", keys: Mapping[str, str]) -> None:
        super().__init__(options)
        self.model = descriptor.model.requires_grad_(True)
        self.keys = {f"model.{own}": keys.get(own, own) for own in self.model.state_dict()}
        self._ffdnet = _is_ffdnet(descriptor)
        self._channels, self._scale = descriptor.input_channels // (4 if self._ffdnet else 1), descriptor.scale
        self._sizes = descriptor.size_requirements
        # The one private name of spandrel's that is used. It holds each architecture's calling convention, such as
        # DRUNet's noise map, and the public call around it turns gradients off and clips the output.
        self._call = descriptor._call_fn
        self.register_state_dict_post_hook(_to_original_keys)
        self.register_load_state_dict_pre_hook(_from_original_keys)
        self.eval()
        self._one_by_one = False
        try:
            with torch.no_grad():
                self(probe_input(self, 2, self._channels, 16, 16))
        except RuntimeError:  # spandrel promises only single images, and a few networks take no more.
            self._one_by_one = True

    @cached_property
    def traits(self) -> Traits:
        window = getattr(self.model, "window_size", 1)  # SwinIR's is 7 for JPEG, which its size needs leave out.
        multiple = math.lcm(self._sizes.multiple_of, TILE_ALIGNMENT, window if isinstance(window, int) else 1)
        layout = fastest_layout(self, self._channels)
        return with_tiling(self, Traits(colours=self._channels, scale=self._scale, multiple=multiple, layout=layout))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        if self._ffdnet:
            x = pixel_unshuffle(pad(x, (0, width % 2, 0, height % 2), "replicate"), 2)
            return pixel_shuffle(self._run(x), 2)[..., :height, :width]
        if self._sizes.none:
            return self._run(x.clone())  # Some networks overwrite their input.
        padded = [
            (torch.sym_max(side, self._sizes.minimum) + self._sizes.multiple_of - 1)
            // self._sizes.multiple_of
            * self._sizes.multiple_of
            for side in (height, width)
        ]
        rows, columns = [torch.sym_max(*padded)] * 2 if self._sizes.square else padded
        below, right = torch.sym_min(rows - height, height - 1), torch.sym_min(columns - width, width - 1)
        x = pad(x, (0, right, 0, below), "reflect")
        x = pad(x, (0, columns - width - right, 0, rows - height - below), "replicate")
        return self._run(x)[..., : height * self._scale, : width * self._scale]

    def _run(self, x: Tensor) -> Tensor:
        if self._one_by_one:
            return torch.cat([self._call(self.model, image) for image in x.split(1)])
        return self._call(self.model, x)


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_ffdnet(descriptor: "ImageModelDescriptor") -> bool:
    """FFDNet is an FDnCNN that takes each 2×2 block of pixels as channels, and spandrel sees only the FDnCNN."""
    return "FDnCNN" in descriptor.tags and (descriptor.input_channels, descriptor.output_channels) in ((4, 4), (12, 12))


@lru_cache(2)
def _inspect(options: Pretrained, content: bytes) -> tuple[Traits, ExportMetadata]:
    """Cached, because planning needs these several times for each variant."""
    return options.build().traits, options._read()[1]


def _original_keys(state: Mapping[str, Tensor], descriptor: "ImageModelDescriptor") -> dict[str, str]:
    """Maps each key that spandrel renamed to its name in `state`.

    Each renamed tensor is filled with its own index and the state is loaded again, which shows where it went.
    """
    own = descriptor.model.state_dict()
    if not (added := own.keys() - state.keys()) or not (lost := [key for key in state if key not in own]):
        return {}
    numbered = {key: torch.full(state[key].shape, float(index)) for index, key in enumerate(lost, 1)}
    loaded = descriptor.architecture.load({**state, **numbered}).model.state_dict()
    numbers = {key: int(loaded[key].flatten()[0]) for key in added}
    return {key: lost[number - 1] for key, number in numbers.items() if number}


def _to_original_keys(network: PretrainedNetwork, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    _rename(state, prefix, network.keys)


def _from_original_keys(network: PretrainedNetwork, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    _rename(state, prefix, {original: own for own, original in network.keys.items()})


def _rename(state: dict[str, Tensor], prefix: str, names: Mapping[str, str]) -> None:
    state.update({prefix + new: state.pop(prefix + old) for old, new in names.items() if prefix + old in state})
