"""A pipeline: the recipe for one base and one adaptation."""

import re
from typing import Literal, Self

from pydantic import (
    ByteSize,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ftn_platform.config.settings import Choice, Settings, Size
from ftn_platform.errors import UserError


class Pair(Settings):
    """The two folders of one level, as paths inside `data.train`, `data.validation` and `data.test`."""

    level: float = 1
    degraded: str
    clean: str


class Data(Settings):
    train: str = Field(min_length=1)
    """Training images."""
    validation: str | None = Field(None, min_length=1)
    """Images for calibration and ranking. By default, some are held out of `train`."""
    test: str | None = Field(None, min_length=1)
    """Images for the final report. They affect no decision."""
    patch: int = Field(48, ge=8)
    """Side of a training patch, in pixels of the clean image."""
    batch: PositiveInt = 16
    """Patches per step, over all workers."""
    shuffle_colours: bool = False
    """Permute each patch's colour channels, as augmentation for small data sets."""
    pool: Size = Field(ByteSize(2_000_000_000), gt=0)
    """The size of each worker's buffer of decoded images, such as `2GB`."""


class Phase(Settings):
    steps: int
    """Optimiser steps."""
    learning_rate: PositiveFloat | None = None
    """Adam's peak learning rate. The default comes from the network (base) or the method (adaptation)."""
    warmup: float = Field(0.05, ge=0, le=1)
    """The share of the steps over which the rate rises."""
    decay: Literal["cosine", "none"] = "cosine"
    """How the rate falls after the warm-up."""
    clip_norm: PositiveFloat | None = 1.0
    """The largest gradient norm; `null` turns clipping off."""
    ema: float = Field(0.999, ge=0, lt=1)
    """Decay of the EMA of the weights, which is what is validated and saved; 0 keeps the last weights."""


class Base(Phase):
    steps: NonNegativeInt = 20_000
    """Optimiser steps. With `network.checkpoint` there are none, unless you set some to fine-tune it."""


class Adaptation(Phase):
    steps: NonNegativeInt = 5_000
    """Optimiser steps. With `method.checkpoint` there are none, unless you set some to fine-tune it."""
    schedule: Literal["ends", "path"] | None = None
    """`ends` trains α = 1 alone, as the paper does; `path` draws α each step. Unset, the task gives it."""


class Specialists(Settings):
    steps: NonNegativeInt = 0
    """If positive, a network is trained from scratch this long at each level, as a baseline for the dials."""


class Training(Settings):
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU."""
    compile: bool | None = None
    """Compile the step. Unset, on for GPUs that can, if there is a C++ compiler."""
    accumulation: PositiveInt = 1
    """Gradient accumulation: the micro-batches that each worker splits its share of a batch into."""
    validations: NonNegativeInt = 10
    """Validations during each phase."""
    early_stopping: bool = False
    """Stop the variants of a sweep that fall behind."""
    checkpoint_seconds: NonNegativeFloat = 120
    """Time between checkpoints."""
    profile: bool = False
    """Write a profiler trace of a few steps to each job's run."""


class Evaluation(Settings):
    levels: int = Field(5, ge=3, le=101)
    """Evenly spaced levels, ends included, that calibrate and score a dial."""
    alphas: int = Field(11, ge=3, le=101)
    """Evenly spaced values of α, ends included, tried at each level."""
    metrics: tuple[str, ...] = ()
    """Further metrics for the final α-sweep, such as `[ssim,lpips]`."""
    validation_images: PositiveInt = 32
    """The most validation images used."""
    validation_crop: int = Field(320, ge=32)
    """Validation uses the centre of each image, at most this wide and high."""


class Resources(Settings):
    workers: PositiveInt = 1
    """Processes per job in a sweep."""
    gpus_per_worker: float | None = Field(None, ge=0, le=1)
    """0, 1, or a fraction so that jobs share a GPU. Unset, 1 if the cluster has a GPU or can add one."""
    cpus_per_worker: PositiveInt | None = None
    """Unset, the cores are divided among the jobs that run at once."""
    retries: NonNegativeInt = 3
    """How often a sweep restarts a job whose worker or node died without a new checkpoint in between."""

    @model_validator(mode="after")
    def _workers_have_their_own_gpu(self) -> Self:
        if self.workers > 1 and self.gpus_per_worker not in (None, 0, 1):
            raise ValueError(
                "the workers of one job cannot share a GPU. Set resources.gpus_per_worker=1 or resources.workers=1."
            )
        return self


class Pipeline(Settings):
    name: str
    """Names the MLflow experiment and the registered model. Unset, the file's name."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Decides the initial weights, the patches and the noise."""
    storage: str | None = Field(None, min_length=1)
    """A folder or URL for shards, checkpoints and models that every worker reaches. Unset, `FTN_HOME`."""
    promote: bool = False
    """Run `ftn promote` on the best model."""
    task: Choice = Choice(name="denoise")
    network: Choice = Choice(name="adafm-net")
    method: Choice = Choice(name="ftn-full")
    data: Data
    base: Base = Base()
    adaptation: Adaptation = Adaptation()
    specialists: Specialists = Specialists()
    training: Training = Training()
    evaluation: Evaluation = Evaluation()
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _sections_have_defaults(cls, values: dict[str, object]) -> dict[str, object]:
        filled: dict[str, object] = {"data": {}, **values}
        for section in ("task", "network", "method"):
            if isinstance(options := values.get(section), dict):
                filled[section] = {"name": cls.model_fields[section].default.name, **options}
        if _option(values, "method", "checkpoint") and not _option(values, "adaptation", "steps"):
            defaults: dict[str, dict[str, object]] = {"adaptation": {"steps": 0}}
            # Nothing is trained, so no images need be given. The sample photos then calibrate and score.
            if not any(_option(values, *key) for key in (("data", "train"), ("base", "steps"), ("task", "pairs"))):
                defaults["data"] = {"train": "sample:train", "validation": "sample:validation"}
            for section, own in defaults.items():
                if isinstance(options := values.get(section, {}), dict):
                    filled[section] = own | options
        return filled

    @field_validator("storage")
    @classmethod
    def _storage_is_meant_as_a_folder(cls, storage: str | None) -> str | None:
        """Refuses likely typos. Any text is a valid folder name, so they would otherwise go unnoticed."""
        if storage and re.fullmatch(r"none|null|nil|true|false|yes|no|on|off", storage, re.IGNORECASE):
            raise ValueError(f"write null to use FTN_HOME, or ./{storage} for a folder of that name.")
        if storage and re.match(r"\$[\w{]|%\w+%", storage):
            raise ValueError("variables are not expanded. Write the folder out, or set FTN_HOME.")
        if storage and re.match(r"\w{2,}:(?!//)[/\\]", storage):
            raise ValueError("a URL has two slashes after its scheme, as in s3://BUCKET/FOLDER.")
        return storage

    @field_validator("name")
    @classmethod
    def _name_fits_a_model_address(cls, name: str) -> str:
        return check_model_name(name, "Pass name=NAME with")


def check_model_name(name: str, cure: str = "Use") -> str:
    if not re.fullmatch(r"\w([\w .+-]{0,98}\w)?", name):
        raise UserError(
            f"{name!r} cannot name a registered model. {cure} up to 100 letters, "
            "digits, spaces and . _ + -, and a letter or digit at each end."
        )
    return name


def _option(values: dict[str, object], section: str, key: str) -> object:
    """A key's value in a pipeline that is not yet validated."""
    options = values.get(section)
    return options.get(key) if isinstance(options, dict) else getattr(options, key, None)
