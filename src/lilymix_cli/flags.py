"""A flag for each field of a settings dataclass, spelt as `HfArgumentParser` spells it."""

import argparse
import dataclasses
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_TRUE, _FALSE = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0")


def string_to_bool(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise argparse.ArgumentTypeError("it is true or false")
    return text.lower() in _TRUE


def flags_of(settings: type) -> argparse.ArgumentParser:
    """A parent parser. transformers takes seconds to import, so only `TrainingArguments` go through its own."""
    if any(base.__name__ == "TrainingArguments" for base in settings.__mro__):
        from transformers import HfArgumentParser

        return HfArgumentParser(settings, add_help=False)
    parser, hints = argparse.ArgumentParser(add_help=False), get_type_hints(settings)
    parser.register("action", "extend", Extend)
    for field in (field for field in dataclasses.fields(settings) if field.init):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        given = {"required": True} if default is dataclasses.MISSING else {"default": default}
        parser.add_argument(*_spellings(field.name), **{**field.metadata, **_reading(hints[field.name]), **given})
        if default is True:
            negated = {**field.metadata, "dest": field.name, "default": False}
            parser.add_argument(*_spellings(f"no_{field.name}"), action="store_false", **negated)
    return parser


class Extend(argparse.Action):
    """A flag that may be repeated. Unlike argparse's own, it replaces its default, which a file may have set."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        given = getattr(namespace, self.dest)
        setattr(namespace, self.dest, values if given is self.default else given + values)


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]))


def _reading(hint: Any) -> dict[str, Any]:
    """Of a union, a flag takes the first type."""
    if get_origin(hint) in (Union, UnionType):
        hint = next(each for each in get_args(hint) if each is not NoneType)
    if get_origin(hint) is Literal:
        return {"type": type(get_args(hint)[0]), "choices": get_args(hint)}
    if get_origin(hint) is list:
        return {"type": get_args(hint)[0], "nargs": "+"}
    return {"type": string_to_bool, "nargs": "?", "const": True} if hint is bool else {"type": hint}
