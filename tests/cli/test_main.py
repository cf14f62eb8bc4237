from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.training import RunConfig
from lilymix_cli.main import COMMANDS
from lilymix_cli.parsing import CommandParser
from lilymix_cli.printing import command_line, printable
from tests.support.fuzzing import JSON


def test_help_lists_every_command_without_importing_lilymix(python):
    script = (
        "import sys, lilymix_cli.main as cli\n"
        "try: cli.main(['--help'])\n"
        "finally: assert not {'lilymix', 'torch', 'transformers'} & set(sys.modules)"
    )
    printed = python("-c", script)
    assert all(command in printed for command in COMMANDS)


def test_commands_that_need_no_model_import_no_torch(python, artefacts, tmp_path):
    robots, out = artefacts / "robots", ["--output_dir", tmp_path / "out"]
    light = [
        "tours fetch",
        "tours export",
        "robots build",
        "vln annotations",
        "vln score",
        "vln report",
        "adopt",
        "push",
    ]
    commands = [[*command.split(), "--help"] for command in light] + [
        ["robots", "inspect", robots],
        ["robots", "audit", robots, "--output_dir", tmp_path / "audit"],
        ["mix", "export", "size", "--dataset", robots, "--format", "octo"],
        ["mix", "subset", robots, "--weights", "size", "--fraction", 0.5, *out],
    ]
    script = f"""
import contextlib, sys, lilymix_cli.main as cli
for words in {[list(map(str, words)) for words in commands]}:
    with contextlib.suppress(SystemExit):
        assert cli.main(words) == 0
    assert not {{"torch", "transformers"}} & set(sys.modules), words
"""
    python("-c", script)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(cli, command):
    result = cli(*command.split(), "--help")
    assert result.code == 0 and COMMANDS[command] in " ".join(result.out.split())
    assert result.out.startswith(f"usage: lilymix {command} ")


def test_an_error_shows_only_the_required_arguments(cli):
    usage, error = cli("vln", "score", "walks.json").err.splitlines()
    assert usage == "usage: lilymix vln score PREDICTIONS --annotations PATH --connectivity DIR [options; see --help]"
    assert "required: --annotations" in error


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
    parser.add_argument("--cameras", nargs="+", action="extend")
    args, extra = parser.parse(["--config", str(tmp_path / "run.yaml"), "--cameras", "wrist"])
    assert (args.save_strategy, extra.cameras) == ("no", ["wrist"])


def test_a_config_file_takes_values_and_negations_as_the_command_line_does(tmp_path):
    text = "dataset: 2025_01_15\ncameras: [1.10, no]\nno_augment: yes\nmax_steps: 010\n"
    text += "max_grad_norm: .inf\nlr_scheduler_kwargs: {min_lr: 1e-5, cycles: 0.50, warm: no, scene: '1e3', n: 010}"
    settings, args, _ = parse(tmp_path, text)
    assert settings == Settings("2025_01_15", cameras=["1.10", "no"], augment=False)
    assert (args.max_steps, args.max_grad_norm) == (10, float("inf"))
    assert args.lr_scheduler_kwargs == {"min_lr": 1e-5, "cycles": 0.5, "warm": False, "scene": "1e3", "n": 10}
    assert parse(tmp_path, "dataset: a\nno_augment: false")[0].augment
    assert parse(tmp_path, "dataset: a\nno_augment: true", "--augment")[0].augment
    with pytest.raises(LilymixError, match="both augment and no_augment"):
        parse(tmp_path, "augment: true\nno_augment: true")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("lerning_rate: 1", "Did you mean 'learning_rate'"), ("seed: 1.5", "seed cannot be"), ("method: x", "paper")],
)
def test_a_wrong_key_or_value_in_a_config_file_is_named(tmp_path, text, cause):
    with pytest.raises(LilymixError, match=f"run.yaml.*{cause}"):
        parse(tmp_path, text, "--dataset", "robots")


def test_a_required_key_that_is_left_blank_is_asked_for(tmp_path, capsys):
    with pytest.raises(SystemExit):
        parse(tmp_path, "dataset:\nseed: 1")
    assert "required: --dataset" in capsys.readouterr().err


def test_names_stay_text_on_the_terminal_and_in_commands():
    assert printable("厨房\x1b[2J\n") == "厨房\\x1b[2J\n"
    assert command_line("push", "a b; $(c)") == "lilymix push 'a b; $(c)'"
    assert command_line("push", Path("./-p"), "--public") == "lilymix push ./-p --public"


@given(st.dictionaries(st.sampled_from(["dataset", "method", "cameras", "augment", "no_augment"]), JSON, max_size=2))
def test_any_config_file_gives_values_of_the_flags_types_or_is_refused_by_name(tmp_path_factory, content):
    (file := tmp_path_factory.getbasetemp() / "any.yaml").write_text(yaml.safe_dump(content))
    required = ["--dataset", "a"] if content.get("dataset") is None else []
    try:
        settings, _ = CommandParser("mix learn", Settings).parse(["--config", str(file), *required])
    except LilymixError as error:
        assert "any.yaml" in str(error)
    else:
        assert all(isinstance(text, str) for text in (settings.dataset, *settings.cameras))
        assert isinstance(settings.augment, bool) and settings.method in ("default", "paper")
