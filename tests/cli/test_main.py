from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest

from lilymix.errors import LilymixError
from lilymix.training import RunConfig
from lilymix_cli.main import COMMANDS
from lilymix_cli.parsing import CommandParser
from lilymix_cli.printing import command_line, printable


def test_help_lists_every_command_without_importing_lilymix(python):
    script = (
        "import sys, lilymix_cli.main as cli\n"
        "try: cli.main(['--help'])\n"
        "finally: assert not {'lilymix', 'torch', 'transformers'} & set(sys.modules)"
    )
    printed = python("-c", script)
    assert all(command in printed for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(cli, command):
    result = cli(*command.split(), "--help")
    assert result.code == 0 and COMMANDS[command] in " ".join(result.out.split())


def test_a_wrong_command_lists_its_group(cli):
    result = cli("mix", "lern")
    assert result.code == 2 and "mix learn" in result.err and "tours build" not in result.err


def test_a_list_flag_that_swallows_the_sources_is_named(cli):
    result = cli("robots", "build", "--split_by", "task", "my-dataset")
    assert result.code == 2 and "--split_by takes every word that follows it" in result.err


@dataclass
class Settings:
    dataset: str
    method: Literal["default", "paper"] = "default"
    cameras: list[str] = field(default_factory=list)
    augment: bool = True


def parse(tmp_path, text, *flags):
    (tmp_path / "run.yaml").write_text(text)
    parser = CommandParser("mix learn", Settings, RunConfig)
    return parser.parse(["--config", str(tmp_path / "run.yaml"), *flags])


def test_a_config_file_sets_flags_and_the_command_line_overrides_it(tmp_path):
    text = "dataset: ~/robots\nlearning_rate: 1e-4\ncameras: top\naugment: false\nseed: 1\nlr_scheduler_kwargs: {a: 1}"
    settings, args, _ = parse(tmp_path, text, "--seed", "2")
    assert settings == Settings(str(Path.home() / "robots"), cameras=["top"], augment=False)
    assert (args.learning_rate, args.seed, args.lr_scheduler_kwargs) == (1e-4, 2, {"a": 1})


def test_a_repeatable_flag_replaces_the_files_list_and_no_is_a_word(tmp_path):
    (tmp_path / "run.yaml").write_text("cameras: [top]\nsave_strategy: no")
    parser = CommandParser("mix learn", RunConfig)
    parser.add_argument("--cameras", action="append")
    args, extra = parser.parse(["--config", str(tmp_path / "run.yaml"), "--cameras", "wrist"])
    assert (args.save_strategy, extra.cameras) == ("no", ["wrist"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("lerning_rate: 1", "Did you mean 'learning_rate'"), ("seed: 1.5", "seed cannot be"), ("method: x", "paper")],
)
def test_a_wrong_key_or_value_in_a_config_file_is_named(tmp_path, text, cause):
    with pytest.raises(LilymixError, match=f"run.yaml.*{cause}"):
        parse(tmp_path, text, "--dataset", "robots")


def test_names_stay_text_on_the_terminal_and_in_commands():
    assert printable("厨房\x1b[2J\n") == "厨房\\x1b[2J\n"
    assert command_line("push", "a b; $(c)") == "lilymix push 'a b; $(c)'"
