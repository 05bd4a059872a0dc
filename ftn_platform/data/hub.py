"""Hugging Face data sets, streamed through `datasets`, which is imported only here and only on use."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Self
from urllib.parse import parse_qsl

from ftn_platform import storage
from ftn_platform.config import Settings, validate
from ftn_platform.data.files import ImageFile, existing, list_files
from ftn_platform.errors import UserError
from ftn_platform.progress import StepBars

_REPOSITORY = re.compile(r"(?:datasets/)?([\w.-]+/[\w.-]+)(?:@(.+))?")
_ROWS_PER_LINE = 5000


class Options(Settings):
    split: str | None = None
    config: str | None = None
    column: str | None = None


@dataclass(frozen=True)
class HubSet:
    location: str
    path: str
    """`OWNER/NAME`, or the absolute path of a folder."""
    revision: str | None
    options: Options

    @classmethod
    def parse(cls, location: str) -> Self:
        """Parses an hf:// address, without importing `datasets` or using the network."""
        if storage.redact(location) != location:
            raise UserError(f"The address of {storage.redact(location)} holds credentials. Put the token in HF_TOKEN.")
        address, _, query = location.removeprefix("hf://").partition("?")
        options = validate(Options, dict(parse_qsl(query, keep_blank_values=True)))
        if address.startswith(("/", ".", "~")):
            return cls(location, str(existing(address)), None, options)
        if not (match := _REPOSITORY.fullmatch(address.rstrip("/"))):
            raise UserError(f"{location} names no data set. Write hf://OWNER/NAME, as in hf://me/photos?split=train.")
        return cls(location, match[1], match[2] or "main", options)

    def version(self) -> str:
        """The commit that the revision stands for now. A folder has its files' stamps instead."""
        if self.revision is None:
            return storage.fingerprint([file.stamp for file in list_files(self.path)])
        if re.fullmatch(r"[0-9a-f]{40}", self.revision):
            return self.revision
        with storage.reaching(self.location):
            from huggingface_hub import HfApi

            return str(HfApi().dataset_info(self.path, revision=self.revision, timeout=30).sha)

    def images(self, version: str, bars: StepBars) -> Iterator[ImageFile]:
        """Yields the stored files undecoded, because `datasets` would decode 16-bit colour to 8 bits."""
        try:
            import datasets
        except ImportError:
            raise UserError(f"{self.location} needs the datasets package. Run `pip install datasets`.") from None
        with storage.reaching(self.location):
            path, revision = (f"hf://datasets/{self.path}", version) if self.revision else (self.path, None)
            splits = datasets.load_dataset(path, self.options.config, revision=revision, streaming=True)
            split = self._choose("split", list(splits), self.options.split or ("train" if "train" in splits else None))
            rows = splits[split]
            columns = [name for name, kind in (rows.features or {}).items() if isinstance(kind, datasets.Image)]
            if not columns:
                raise UserError(f"{self.location} has no column of images. Choose a data set that stores them.")
            column = self._choose("column", columns, self.options.column)
            total = rows.info.splits[split].num_examples if split in (rows.info.splits or {}) else 0
            for index, row in enumerate(rows.decode(False).select_columns(column)):
                if image := row[column]:
                    content = _content(image)
                    name = f"{index}/{PurePosixPath((image['path'] or column).split('::')[0].split('?')[0]).name}"
                    yield ImageFile(name, len(content), partial(bytes, content))
                if total:
                    bars.advance("rows", index + 1, total)
                elif (index + 1) % _ROWS_PER_LINE == 0:
                    bars.say("rows", f"{index + 1} so far")

    def _choose(self, option: str, names: list[str], given: str | None) -> str:
        if given in names or (given is None and len(names) == 1):
            return given or names[0]
        raise UserError(f"{self.location} has the {option}s {', '.join(names)}. Name one, as in ?{option}={names[0]}.")


def _content(image: dict[str, Any]) -> bytes:
    """A table holds each file's bytes, and a folder of images its path."""
    from datasets.utils.file_utils import xopen

    if image["bytes"] is not None:
        return image["bytes"]
    with xopen(image["path"], "rb") as file:
        return file.read()
