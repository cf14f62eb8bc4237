"""Write the reference of commands and of public names from the code: `make reference`."""

import argparse
import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import lilymix
from lilymix_cli.main import COMMANDS
from lilymix_cli.parsing import CommandParser

GENERATED = "<!-- Written from the code by `make reference`. Edit the help texts and docstrings, not this page. -->"
COMMANDS_OPENING = """\
# Commands

This page lists every command with its flags, as `lilymix COMMAND --help` does. Where no default is shown, the flag is
unset. A flag that is true by default is switched off as `--FLAG false`.

Each command also takes `--config FILE`, a YAML file with lines such as `seed: 1`. Flags on the command line override
it."""
NAMES_OPENING = """\
# Python

Every name on this page is imported from `lilymix`. The examples use folders such as `robots`, `youtube-vln` and `lily`,
as the [commands](commands.md) write them."""
TRAINING = "It also takes every flag of transformers' `TrainingArguments`, such as `--output_dir` and `--max_steps`."
TOPICS = {
    "robots": "Robot data",
    "imitation": "Mixtures and policies",
    "mixing": "Group DRO and sampling",
    "tours": "House tours",
    "vln": "Training and scoring Lily",
    "models": "Models",
}
FEWEST_SHARED = 10  # with so many flags in common, a command refers to the first one that has them


def parser_of(command: str) -> CommandParser:
    """A command makes its parser and then parses, so it is stopped there."""
    module = importlib.import_module(f"lilymix_cli.commands.{command.replace(' ', '_')}")
    with mock.patch.object(CommandParser, "parse", autospec=True, side_effect=StopIteration) as parse:
        try:
            module.main([])
        except StopIteration:
            return parse.call_args.args[0]
    raise RuntimeError(f"`lilymix {command}` did not parse its arguments.")


def is_ours(thing: Any) -> bool:
    return thing.__module__.startswith("lilymix")


def inherited_fields(settings: type) -> set[str]:
    """Those that only `TrainingArguments` declares. Their texts change with transformers, which documents them."""
    declared = {name for base in settings.__mro__ if is_ours(base) for name in inspect.get_annotations(base)}
    return {field.name for field in dataclasses.fields(settings)} - declared


def flag_rows(parser: CommandParser) -> dict[str, str]:
    """A table row for each argument, with the positional and the required ones first."""
    listed = {"help", "config"}.union(*map(inherited_fields, parser.dataclass_types))
    rows = {}
    for action in sorted(parser._actions, key=lambda action: (bool(action.option_strings), not action.required)):
        if action.dest not in listed:
            listed.add(action.dest)  # a boolean's `--no_` twin comes second
            name = action.option_strings[0] if action.option_strings else action.metavar or action.dest.upper()
            rows[name] = f"| `{name}` | {default_of(action)} | {meaning_of(action)} |"
    return rows


def default_of(action: argparse.Action) -> str:
    if action.required:
        return "required"
    if action.default is None:
        return ""
    return f"`{str(action.default).lower() if isinstance(action.default, bool) else action.default}`"


def meaning_of(action: argparse.Action) -> str:
    text = str(action.help).replace("%%", "%").replace("|", r"\|")
    if action.choices:
        *others, last = (f"`{choice}`" for choice in action.choices)
        text += f" The choices are {', '.join(others)} and {last}."
    return text


def command_link(command: str) -> str:
    return f"[`{command}`](commands.md#{command.replace(' ', '-')})"


def commands_page(parsers: dict[str, CommandParser]) -> Iterator[str]:
    yield COMMANDS_OPENING
    yield "\n".join(
        ["| Command | What it does |", "|---|---|", *(f"| {command_link(c)} | {COMMANDS[c]} |" for c in parsers)]
    )
    shown: dict[str, set[str]] = {}
    for command, parser in parsers.items():
        rows = flag_rows(parser)
        notes = [TRAINING] if any(map(inherited_fields, parser.dataclass_types)) else []
        for earlier, earlier_rows in shown.items():
            shared = [name for name, row in rows.items() if row in earlier_rows and name.startswith("--")]
            if len(shared) >= FEWEST_SHARED:
                names = ", ".join(f"`{name}`" for name in shared)
                notes.append(f"It shares these flags with {command_link(earlier)}: {names}.")
                rows = {name: row for name, row in rows.items() if name not in shared}
        shown[command] = set(rows.values())
        yield from (f"## {command}", f"{COMMANDS[command]}.")
        yield "\n".join(["| Argument | Default | Meaning |", "|---|---|---|", *rows.values()])
        yield from notes


def signature(name: str, function: Any) -> str:
    """As the source spells it, without annotations."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"`{name}({re.sub(r'^self(, |$)', '', ast.unparse(definition.args))})`"


def as_markdown(docstring: str) -> str:
    """The indented items under `Args:` and the like become a list."""

    def as_list(section: re.Match) -> str:
        items = re.sub(r"\n {8,}", " ", section[2])
        return re.sub(r"(?m)^ {4}([\w, *]+): ", r"- `\1`: ", items)

    return re.sub(r"(?m)^(Args|Attributes):\n((?: {4}.*\n?)+)", as_list, docstring)


def entry(name: str, parsers: dict[str, CommandParser]) -> Iterator[str]:
    thing = getattr(lilymix, name)
    yield f"### {name}"
    if inspect.isfunction(thing):
        yield signature(name, thing)
    elif "__init__" in vars(thing) and not dataclasses.is_dataclass(thing):
        yield signature(name, thing.__init__)
    yield as_markdown(inspect.getdoc(thing)).strip()
    if commands := [command for command, parser in parsers.items() if thing in parser.dataclass_types]:
        yield f"Its fields are flags of {command_link(commands[0])}."


def names_page(parsers: dict[str, CommandParser]) -> Iterator[str]:
    by_topic: dict[str, list[str]] = {topic: [] for topic in (*TOPICS.values(), "Everything else")}
    for name in sorted(lilymix.__all__, key=lambda name: (name[0].isupper(), name)):
        package = getattr(lilymix, name).__module__.split(".")[1]
        by_topic[TOPICS.get(package, "Everything else")].append(name)
    yield NAMES_OPENING
    links = {topic: ", ".join(f"[`{name}`](#{name.lower()})" for name in names) for topic, names in by_topic.items()}
    yield "\n".join(["| Topic | Names |", "|---|---|", *(f"| {topic} | {names} |" for topic, names in links.items())])
    for topic, names in by_topic.items():
        yield f"## {topic}"
        for name in names:
            yield from entry(name, parsers)


def reference_pages() -> dict[Path, str]:
    parsers = {command: parser_of(command) for command in COMMANDS}
    pages = {"commands.md": commands_page(parsers), "python.md": names_page(parsers)}
    return {Path(__file__).with_name(name): "\n\n".join([GENERATED, *parts]) + "\n" for name, parts in pages.items()}


if __name__ == "__main__":
    for path, page in reference_pages().items():
        path.write_text(page, encoding="utf-8")
