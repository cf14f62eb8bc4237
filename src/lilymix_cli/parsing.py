"""Flags made from settings dataclasses, with an optional YAML file behind them."""

import argparse
import dataclasses
import difflib
import json
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

from lilymix.errors import LilymixError, first_line
from lilymix.textfiles import AsTyped, check_names, read_yaml
from lilymix_cli.flags import Extend, flags_of, string_to_bool
from lilymix_cli.main import COMMANDS
from lilymix_cli.printing import command_line, say

__all__ = ["CommandParser", "command_line", "say"]


class CommandParser(argparse.ArgumentParser):
    """A command's parser. Each field of the dataclasses is a flag, and a key of the `--config` file."""

    def __init__(self, command: str, *settings: type) -> None:
        self.command = command
        self._list_flags: list[str] = []
        super().__init__(
            prog=f"lilymix {command}",
            description=COMMANDS.get(command),
            parents=[flags_of(kind) for kind in settings],
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
            allow_abbrev=False,
        )
        self.register("action", "extend", Extend)
        self.dataclass_types = list(settings)
        self.add_argument("--config", metavar="YAML", help="A file of flags and their values. Flags override it.")

    def parse(self, argv: list[str]) -> tuple[Any, ...]:
        """An instance of each dataclass, then a namespace of the other arguments."""
        self.usage = self._short_usage()
        finder = argparse.ArgumentParser(prog=self.prog, usage=self.usage, add_help=False, allow_abbrev=False)
        finder.add_argument("--config")
        config = finder.parse_known_args(argv)[0].config
        self.set_defaults(**({} if config is None else self._read_config(config)))

        flags = self._option_string_actions
        self._list_flags = [word for word in argv if word in flags and flags[word].nargs in ("+", "*")]
        namespace, unknown = self.parse_known_intermixed_args(argv)
        if unknown:
            close = difflib.get_close_matches(unknown[0].partition("=")[0], flags, n=1)
            self.error(f"unknown argument {unknown[0]}." + (f" Did you mean {close[0]}?" if close else ""))
        values = vars(namespace)
        try:
            settings = [
                kind(**{field.name: values.pop(field.name) for field in dataclasses.fields(kind) if field.init})
                for kind in self.dataclass_types
            ]
        except ValueError as error:
            raise LilymixError(first_line(error)) from error
        return (*settings, namespace)

    def error(self, message: str) -> NoReturn:
        if self._list_flags and re.search(r"required: [^-]", message):
            message += f". {self._list_flags[-1]} takes every word that follows it, so put it last."
        super().error(message)

    def _short_usage(self) -> str:
        """Only what is required: a training command has over a hundred flags, which would bury an error."""
        positional = [action for action in self._actions if not action.option_strings]
        flags = [action for action in self._actions if action.option_strings and action.required]
        usage = self.prog
        for actions in (positional, flags):
            formatter = argparse.HelpFormatter(usage, width=sys.maxsize)
            formatter.add_usage(None, actions, [], prefix="")
            usage = formatter.format_help().strip()
        return f"{usage} [options; see --help]"

    def _read_config(self, path: str) -> dict[str, Any]:
        content = read_yaml(path) or {}
        if not isinstance(content, dict):
            raise LilymixError(f"{path} must hold lines such as `seed: 1`, one for each flag.")
        actions: dict[str, argparse.Action] = {}
        for action in self._actions:
            if action.option_strings and action.dest not in ("help", "config"):
                actions.setdefault(action.dest, action)  # the first, as a boolean's `--no_` twin comes second
        negated = {f"no_{a.dest}": a for a in self._actions if f"--no_{a.dest}" in a.option_strings}
        check_names(content, actions | negated, "key", path)
        values = {}
        for key, value in content.items():
            action = (actions | negated)[key]
            if value is None:  # a key with nothing after it leaves the default
                continue
            if action.dest in values:
                raise LilymixError(f"{path} sets both {action.dest} and no_{action.dest}. Keep one of them.")
            try:
                converted = _convert(action, value)
            except (TypeError, ValueError, RecursionError, argparse.ArgumentTypeError) as error:
                raise LilymixError(f"{path}: {key} cannot be {value!r}: {first_line(error)}.") from error
            values[action.dest] = converted if key in actions else not converted
            action.required = False
        return values


def _convert(action: argparse.Action, value: Any) -> Any:
    """Read a YAML value as its flag would read the same text."""

    def one(item: Any) -> Any:
        if action.type is float and isinstance(_meaning(item), float):
            return _meaning(item)
        text = json.dumps(_meaning(item)) if isinstance(item, dict) else "no" if item is False else str(item)
        if text.startswith("~/"):  # as the shell does for a flag
            text = str(Path(text).expanduser())
        if isinstance(item, list):
            return item if action.dest == "report_to" else _refuse("it takes one value")
        converted = action.type(text) if callable(action.type) else text
        if action.choices is not None and converted not in action.choices:
            _refuse(f"choose from {', '.join(map(str, action.choices))}")
        return converted

    if action.nargs == 0 or getattr(action.type, "__name__", "") == "string_to_bool":  # ours or transformers'
        return string_to_bool(str(value))
    if action.nargs in ("+", "*"):
        return [one(item) for item in (value if isinstance(value, list) else [value])]
    return one(value)


def _meaning(value: Any) -> Any:
    """Keyword arguments have no flag to give their type, so they are what YAML makes of them."""
    if isinstance(value, dict):
        return {key: _meaning(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_meaning(item) for item in value]
    return value.meaning if isinstance(value, AsTyped) else value


def _refuse(cause: str) -> Any:
    raise ValueError(cause)
