"""Parsing YAML with limits on its size, and refusing values that are easy to misread."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from ftn_platform.config.settings import GROUPED_NUMBER
from ftn_platform.errors import UserError

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 20

# Keys whose values are text, whatever YAML would make of `007` or `2024-05-01`.
_ADDRESS_KEYS = ("storage", "data.train", "data.validation", "data.test", "network.checkpoint")
_TEXT_KEYS = ("name", *_ADDRESS_KEYS)
_TEXT_LIST_KEYS = ("task.styles", "task.pairs.degraded", "task.pairs.clean", "method.layers")
_TEXT_ENDINGS = tuple(f".{key}" for key in ("pipeline", *_TEXT_KEYS, *_TEXT_LIST_KEYS))
_ADDRESS_ENDINGS = tuple(f".{key}" for key in _ADDRESS_KEYS)
_KEY_END = max(map(len, _TEXT_ENDINGS))

_NULLS = ("~", "null", "Null", "NULL", "None")
_TAG = "tag:yaml.org,2002:"
_SYNTAX = "Use plain spaces, not tabs or no-break spaces, and put text with : # or \\ in single quotes."


def parse_argument(key: str, text: str) -> Any:
    """The value of KEY=VALUE on the command line. It is YAML, except that a name or an address needs no quotes."""
    if not text.strip():  # Probably a shell variable that is not set.
        raise UserError(f"{key}= has no value. Give one, or write {key}=null to unset it.")
    if key in _TEXT_KEYS:
        return None if _is_null(f".{key}", text) else text
    if text.startswith("[") and text.endswith(","):
        raise UserError(f"The list in {key} ends at a space. Write it without spaces, or put it in quotes.")
    return parse_yaml(text, f"The value of {key}", f".{key}")


def parse_yaml(text: str | bytes, origin: str, key: str = "") -> Any:
    """The document in `text`, which errors call `origin`. `key` is where it belongs in a pipeline, with a dot first."""
    if len(text) > MAX_BYTES:
        raise _too_large(origin)
    # YAML 1.2 reads 1e-4 as a number, and this parser refuses duplicate keys.
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        if (root := yaml.compose(text)) is None:
            return None
        for place, node in _expanded(root, key, origin):
            if isinstance(node, ScalarNode):
                _retag(node, place)
            elif isinstance(node, SequenceNode):
                _check_commas(node, origin)
        return yaml.constructor.construct_document(root)
    except UserError:  # It is a ValueError too.
        raise
    except MaxDepthExceededError:
        raise _too_deep(origin) from None
    except MarkedYAMLError as error:
        problem = str(error.problem).partition(" with value ")[0]  # A value can be a URL with credentials.
        cure = "Remove one." if "duplicate" in problem else _SYNTAX
        raise UserError(f"{origin}, line {error.problem_mark.line + 1}: {problem}. {cure}") from None
    except (ValueError, LookupError) as error:  # Such as the date 2024-13-01.
        raise UserError(f"{origin}: {error}. Put the value in quotes if it is text.") from None
    except YAMLError as error:
        raise UserError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}.") from None


def _expanded(root: Node, key: str, origin: str) -> Iterator[tuple[str, Node]]:
    """Each value with the end of its dotted key, as if every alias were written out. It marks keys as text."""
    waiting, values, size = [(key, root, 1)], 0, 0
    while waiting:
        key, node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(origin)
        if isinstance(node, MappingNode):
            for name, value in node.value:
                if not isinstance(name, ScalarNode):
                    raise UserError(f"{origin}, line {name.start_mark.line + 1}: a key must be plain text. {_SYNTAX}")
                if name.tag == f"{_TAG}merge":
                    waiting.append((key, value, depth + 1))
                else:
                    name.tag = f"{_TAG}str"
                    waiting.append((f"{key}.{name.value}"[-_KEY_END:], value, depth + 1))
                    size += len(name.value)
        elif isinstance(node, SequenceNode):
            waiting += [(key, value, depth + 1) for value in node.value]
        else:
            size += len(node.value)
        values += 1
        if values + len(waiting) > MAX_VALUES or size > MAX_BYTES:
            raise _too_large(origin)
        yield key, node


def _retag(node: ScalarNode, key: str) -> None:
    """Overrules YAML's guess at the type of an unquoted value. Keys match by their end, as a sweep nests them."""
    if node.style or node.tag == f"{_TAG}null":
        return
    if _is_null(key, node.value):
        node.tag = f"{_TAG}null"
    elif key.endswith(_TEXT_ENDINGS) or GROUPED_NUMBER.fullmatch(node.value):
        # Only the setting knows whether it takes a fraction, and so whether 20.000 is ambiguous.
        node.tag = f"{_TAG}str"


def _is_null(key: str, text: str) -> bool:
    """Lower-case `none` is a choice of some settings, so it unsets only an address."""
    return text in _NULLS or (text.lower() == "none" and key.endswith(_ADDRESS_ENDINGS))


def _check_commas(node: SequenceNode, origin: str) -> None:
    """Refuses `[10,000, 20,000]`, which YAML reads as four numbers."""
    pairs = list(itertools.pairwise(node.value))
    tight = [(left, right) for left, right in pairs if right.start_mark.index == left.end_mark.index + 1]
    tail = r"0\d+" if len(tight) == len(pairs) else r"0\d+|\d{3}"
    for left, right in tight:
        if left.tag == right.tag == f"{_TAG}int" and re.fullmatch(tail, right.value) and len(left.value) <= 3:
            raise UserError(
                f"{origin}, line {left.start_mark.line + 1}: {left.value},{right.value} could be one number or two. "
                "Write numbers without commas, and put a space after each comma between them."
            )


def _too_large(origin: str) -> UserError:
    return UserError(
        f"{origin} is over the limit of {MAX_BYTES // 10**6} MB or {MAX_VALUES} values, with its aliases written out. "
        "Check that it is the right file, and use fewer aliases."
    )


def _too_deep(origin: str) -> UserError:
    return UserError(
        f"{origin} nests deeper than the limit of {MAX_DEPTH} levels. Check for an alias inside its own anchor."
    )
