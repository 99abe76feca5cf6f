"""Reading and writing tiny-cuda-nn's JSON."""

import dataclasses
import difflib
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

from pixvox._files import naming_file, quoted
from pixvox._log import Severity, log
from pixvox._typing import FilePath
from pixvox.errors import ConfigError
from pixvox.fields import _rules as rules
from pixvox.fields._component import MOST_NESTING, Component, require_kind, too_deep
from pixvox.fields._encodings import (
    NRC,
    PART_KEYS,
    Composite,
    DenseGrid,
    Encoding,
    Grid,
    HashGrid,
    OneBlob,
    Part,
    TiledGrid,
)
from pixvox.fields._losses import Loss, RelativeL2
from pixvox.fields._networks import MLP
from pixvox.fields._optimizers import Adam, CompositeOptimizer, Optimizer, Share, Wrapper

LARGEST_FILE = 1 << 20

_GRIDS = {"Hash": HashGrid, "Dense": DenseGrid, "Tiled": TiledGrid, "Tile": TiledGrid}
_OTYPES: dict[str, Mapping[str, type[Component]]] = {
    "encoding": {kind.otype: kind for kind in get_args(Encoding)}
    | {"Grid": HashGrid, "OneBlobFrequency": NRC},
    "network": dict.fromkeys(["FullyFusedMLP", "MegakernelMLP", "CutlassMLP", "MLP"], MLP),
    "loss": {kind.otype: kind for kind in get_args(Loss)},
    "optimizer": {kind.otype: kind for kind in get_args(Optimizer)},
}
_DEFAULT_OTYPES = {
    "encoding": "OneBlob",
    "network": "MLP",
    "loss": "RelativeL2",
    "optimizer": "Adam",
}

# Keys that tiny-cuda-nn knows, and that change nothing here.
_IDLE_KEYS = {
    "encoding": ["n_trailing_dims_to_ignore", "log2_hashmap_size", "hash"],
    "network": ["feedback_alignment", "n_input_dims", "n_output_dims"],
    "optimizer": ["full_precision"],
}

_SHARE_KEYS = {"encoding": PART_KEYS, "optimizer": ("n_params_to_optimize",)}
_GRID_TOTALS = ["n_features", "n_grid_features"]

# Strings are matched too, so that a comment marker inside one is passed over.
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def _without_comments(text: str) -> str:
    """Blank the comments out, so that the line and column of an error stay right."""

    def blank(match: re.Match[str]) -> str:
        unclosed = match[0].startswith("/*") and not match[0][2:].endswith("*/")
        return match[0] if match[0][0] == '"' or unclosed else re.sub(r"[^\n]", " ", match[0])

    return _STRING_OR_COMMENT.sub(blank, text)


def _require_object(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise rules.refusal(name, value, "a JSON object")
    return dict(value)


def _warn_of_unknown(keys: Collection[str], known: Collection[str], place: str) -> None:
    for key in keys:
        if key not in known:
            nearest = difflib.get_close_matches(str(key).lower(), known, n=1, cutoff=0.5)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            log(Severity.WARNING, f"ignoring the unknown key {key!r} in {place}{hint}")


def _truncated(value: Any) -> Any:
    return int(value) if isinstance(value, float) and math.isfinite(value) else value


def _resolve_grid(kind: type[Component], options: dict[str, Any]) -> type[Component]:
    """Apply the keys that a grid has in JSON alone."""
    rules.one_of(False)("fixed_point_pos", options.get("fixed_point_pos", False))
    for key in _GRID_TOTALS:
        if key not in options:
            continue
        if "n_levels" in options:
            raise ConfigError(f"{key} and n_levels are both given; expected one of them")
        per_level = _truncated(options.get("n_features_per_level", 2))
        per_level = Grid(n_features_per_level=per_level).n_features_per_level
        total = rules.whole(per_level, 128 * per_level)(key, _truncated(options[key]))
        if total % per_level:
            raise rules.refusal(key, total, f"a multiple of n_features_per_level, {per_level}")
        options["n_levels"] = total // per_level
    return _GRIDS[rules.one_of(*_GRIDS)("type", options["type"])] if "type" in options else kind


@contextmanager
def _inside(place: str) -> Iterator[None]:
    """Make a message that begins with a key begin with the whole path to it."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}.{error}") from None


def _build_nested(
    member: str, place: str, written: object, depth: int, item: type | None = None
) -> Any:
    """`item` is the class that pairs a composite's child with its share of the work."""
    if depth == MOST_NESTING:
        raise too_deep()
    options = _require_object(place, written)
    with _inside(place):
        if item is None:
            return _build(member, options, depth + 1)
        share = {key: _truncated(options.pop(key)) for key in _SHARE_KEYS[member] if key in options}
        return item(_build(member, options, depth + 1), **share)


def _build_list(member: str, written: object, depth: int, item: type) -> list[Any]:
    if not isinstance(written, list | tuple):
        raise rules.refusal("nested", written, "a list")
    return [
        _build_nested(member, f"nested[{i}]", child, depth, item) for i, child in enumerate(written)
    ]


def _build(member: str, options: dict[str, Any], depth: int = 0) -> Any:
    otypes = _OTYPES[member]
    kind = otypes[rules.one_of(*otypes)("otype", options.get("otype", _DEFAULT_OTYPES[member]))]
    other_keys = ["otype", *_IDLE_KEYS.get(member, []), *_SHARE_KEYS.get(member, [])]
    if issubclass(kind, Grid):
        kind = _resolve_grid(kind, options)
        other_keys += ["type", "fixed_point_pos", *_GRID_TOTALS]
    elif kind in (Composite, CompositeOptimizer):
        item = Part if kind is Composite else Share
        options["nested"] = _build_list(member, options.get("nested"), depth, item)
    elif issubclass(kind, Wrapper):
        options["nested"] = _build_nested(member, "nested", options.get("nested", {}), depth)
    types = {option.name: get_args(option.type)[0] for option in dataclasses.fields(kind)}
    _warn_of_unknown(options, [*types, *other_keys], member)
    given = {key: value for key, value in options.items() if key in types}
    return kind(**{k: _truncated(v) if types[k] is int else v for k, v in given.items()})


def _parse_member(config: Mapping[str, Any], member: str) -> Any:
    options = _require_object(member, config.get(member, {}))
    with _inside(member):
        return _build(member, options)


@dataclass(frozen=True, kw_only=True)
class Config:
    """A whole tiny-cuda-nn configuration."""

    encoding: Encoding = dataclasses.field(default_factory=OneBlob)
    network: MLP = dataclasses.field(default_factory=MLP)
    loss: Loss = dataclasses.field(default_factory=RelativeL2)
    optimizer: Optimizer = dataclasses.field(default_factory=Adam)

    def __post_init__(self) -> None:
        for member in dataclasses.fields(self):
            require_kind(member.name, getattr(self, member.name), member.type)

    @classmethod
    def from_json(cls, config: Mapping[str, Any] | str) -> Self:
        """Read a parsed JSON object, or JSON text that may hold // and /* */ comments.

        An unknown key is ignored, with a warning that names the nearest known one.
        """
        parsed: object = config
        if isinstance(config, str):
            try:
                parsed = json.loads(_without_comments(config))
            except (ValueError, RecursionError) as error:
                raise ConfigError(f"invalid JSON: {error}") from None
        members = _require_object("the configuration", parsed)
        _warn_of_unknown(members, _OTYPES, "the configuration")
        return cls(**{member: _parse_member(members, member) for member in _OTYPES})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a UTF-8 file of at most 1 MiB, as `from_json` reads text."""
        try:
            with naming_file("read", path), Path(path).open(encoding="utf-8-sig") as file:
                text = file.read(LARGEST_FILE + 1)
            if len(text) > LARGEST_FILE:
                raise ConfigError("a configuration may take at most 1 MiB")
            return cls.from_json(text)
        except UnicodeDecodeError:
            raise ConfigError(f"{quoted(path)}: not UTF-8 text; save it as UTF-8") from None
        except ConfigError as error:
            raise ConfigError(f"{quoted(path)}: {error}") from None

    def to_json(self) -> dict[str, Any]:
        """Return an object that `from_json` and tiny-cuda-nn both read."""
        return {member: getattr(self, member).to_json() for member in _OTYPES}
