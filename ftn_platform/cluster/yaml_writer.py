"""YAML that reads the same in version 1.1, which Kubernetes uses, and in 1.2, which we do."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z/][\w./-]*", re.ASCII | re.IGNORECASE)
_LINES = re.compile(r"([!-~][ -~]*\n)([ -~]*\n)+")


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        style = None if _PLAIN.fullmatch(text) else "|" if _LINES.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def to_yaml(content: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.allow_unicode, yaml.width = False, False, 2**20
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(content, text)
    return text.getvalue()
