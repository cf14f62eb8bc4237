"""What every training run shares: defaults that fit the machine, resuming, saving with a card, and pushing."""

import contextlib
import dataclasses
import json
import logging
import math
import shutil
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

import torch
from transformers import PreTrainedModel, TrainingArguments

from lilymix.devices import use_one_gpu
from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.cards import OTHER_MODEL, RECORD_FILE, RunRecord, model_kind, render_model_card
from lilymix.hub.output import CARD, OutputFolder, replace_file
from lilymix.hub.push import push_folder
from lilymix.hub.switch import files_in
from lilymix.hub.upload import PushResult, check_access
from lilymix.processes import guard_launch
from lilymix.textfiles import StrPath

logger = logging.getLogger(__name__)

MODEL_FILES = (CARD, RECORD_FILE, "config.json", "model.safetensors")

# These do not change what is learned. So a run resumes across them, and they stay out of cards.
_OPERATIONAL = (
    "output_dir", "push_to_hub", "hub_", "log_", "logging_", "disable_tqdm", "report_to", "run_name", "project",
    "trackio_", "save_total_limit", "resume_from_checkpoint", "local_rank", "dataloader_num_workers",
    "dataloader_pin_memory", "dataloader_persistent_workers", "dataloader_prefetch_factor", "ddp_timeout",
    "debug", "include_num_input_tokens_seen", "cuda_graphs", "compile_layers",
)  # fmt: skip
# These trade time for memory or disk. A run resumes across them too, and its card names them.
_COSTS = (
    "per_device_eval_batch_size", "eval_accumulation_steps", "torch_empty_cache_steps", "skip_memory_metrics",
    "activation_checkpointing_kwargs", "gradient_checkpointing_kwargs", "dataloader_multiprocessing_context",
    "ddp_bucket_cap_mb", "ddp_find_unused_parameters", "ddp_backend", "save_on_each_node", "enable_jit_checkpoint",
    "do_train", "do_predict",
)  # fmt: skip
_RANGES = {
    "seed": (0, 2**32),
    "data_seed": (0, 2**32),
    "learning_rate": (0, math.inf),
    "num_train_epochs": (0, math.inf),
    "gradient_accumulation_steps": (1, math.inf),
    "per_device_train_batch_size": (1, math.inf),
    "per_device_eval_batch_size": (1, math.inf),
}


@dataclass
class RunConfig(TrainingArguments):
    """`TrainingArguments` with lilymix's defaults: the GPU and bf16 where there is one, and two kept checkpoints."""

    bf16: bool | None = field(default=None, metadata={"help": "Train in bfloat16. By default, on GPUs that have it."})
    cuda_graphs: bool | None = field(
        default=None, metadata={"help": "On a CUDA GPU, replay steps. By default, unless your code is in them."}
    )
    compile_layers: bool | None = field(
        default=None, metadata={"help": "With CUDA graphs, also compile the layers. By default from 2,000 updates."}
    )
    save_total_limit: int | None = field(default=2, metadata={"help": "How many checkpoints to keep while training."})
    remove_unused_columns: bool = field(default=False, metadata={"help": "lilymix's batches need all their columns."})

    def __post_init__(self) -> None:
        # Noted now, because the lines below and TrainingArguments fill in many values that the user never set.
        self._changed = [f.name for f in dataclasses.fields(self) if f.init and getattr(self, f.name) != _default(f)]
        self._check_ranges()
        if not torch.accelerator.is_available():
            self.use_cpu = True  # without it, Accelerate ignores the other processes of a CPU launch
        if self.bf16 is None:
            on_gpu = not self.use_cpu and torch.cuda.is_available()
            self.bf16 = on_gpu and not self.fp16 and torch.cuda.is_bf16_supported(including_emulation=False)
        super().__post_init__()
        use_one_gpu(self)
        if self.world_size > 1:
            guard_launch()

    @property
    def without_evaluation(self) -> dict[str, Any]:
        """The overrides for a phase that evaluates nothing, and so has no plateau to wait for."""
        overrides: dict[str, Any] = {"eval_strategy": "no", "eval_on_start": False, "load_best_model_at_end": False}
        if self.lr_scheduler_type == "reduce_lr_on_plateau":
            overrides["lr_scheduler_type"] = "constant"
        return overrides

    def _check_ranges(self) -> None:
        for name, (least, beyond) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value < beyond:
                upper = "finite" if beyond == math.inf else f"below {beyond:,}"
                raise LilymixError(f"{name} is {value}. It must be at least {least} and {upper}.")

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, checked afresh."""
        return dataclasses.replace(self, **changes)


Args = TypeVar("Args", bound=TrainingArguments)


class TrainingRun(Generic[Args]):
    """One run of a training command in its output folder. Every process enters it; the main one writes.

    Checkpoints go to private state that belongs to these exact inputs and settings, so a rerun resumes them and a
    changed run does not. The folder's visible files change only at `commit`.

    Args:
        kind: What is trained. A folder holds one kind of output.
        inputs: What decides the result besides `args`, such as the digests of datasets and models.
        reads: Datasets and models that the run reads, none of which may be the output folder.
        writes: Names that the run will write, to be checked against the user's files before it starts.
        applied_last: Arguments that only shape the result of finished training, so that checkpoints outlast them.
    """

    def __init__(
        self,
        args: Args,
        kind: str,
        inputs: Mapping[str, Any] | None = None,
        reads: Iterable[StrPath] = (),
        writes: Iterable[str] = MODEL_FILES,
        applied_last: Container[str] = (),
    ) -> None:
        self.args = args
        self.output = OutputFolder(args.output_dir, kind, writes, reads)
        self.is_main = args.process_index == 0
        given = args.resume_from_checkpoint
        self._given_checkpoint = None if str(given).lower() in ("none", "true", "false") else given
        deciding = _deciding_values(args) | _costs_at_default(args)
        trained_with = {key: value for key, value in deciding.items() if key not in applied_last}
        trained_with["per_device_train_batch_size"] *= args.world_size  # any number of processes may share a batch
        training = digest(kind, trained_with, inputs, self._given_checkpoint)
        self.fingerprint = digest(training, deciding | trained_with)
        self.scratch = self.output.private / "runs" / training
        self.stage = self.output.stage
        self.finished = self._committed = False
        self._exits = contextlib.ExitStack()

    @property
    def settings(self) -> dict[str, Any]:
        return changed_settings(self.args)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as exits:
            if self.is_main:
                exits.enter_context(self.output)
                if self.args.push_to_hub:
                    check_push_access(self.args)
                self.scratch.mkdir(parents=True, exist_ok=True)
                for other in sorted(self.scratch.parent.iterdir()):
                    if other != self.scratch and any(other.rglob("trainer_state.json")):
                        logger.info("Leaving %s alone: its checkpoints come from other inputs or settings.", other)
            self.wait_for_everyone()
            self.finished = self.output.is_current(self.fingerprint)
            self.wait_for_everyone()
            self._exits = exits.pop_all()
        if self.finished:
            logger.info("%s already holds the result of these inputs and settings.", self.output.path)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self.is_main and self._committed:
            shutil.rmtree(self.scratch, ignore_errors=True)
        self._exits.__exit__(kind, error, traceback)
        if error is None and self.finished and self.is_main and self.args.push_to_hub:
            push_model(self.output.path, self.args)

    def arguments(self, phase: str = "main", base: Args | None = None, /, **overrides: Any) -> Args:
        """Arguments for one phase's Trainer, from `base` or the run's own.

        The run pushes its result itself, and `last_checkpoint` says where each phase resumes.
        """
        fixed = {
            "output_dir": str(self.scratch / phase),
            "push_to_hub": False,
            "hub_token": None,
            "resume_from_checkpoint": None,
        }
        return dataclasses.replace(base or self.args, **(overrides | fixed))

    def last_checkpoint(self, phase: str = "main") -> str | None:
        """The newest whole checkpoint of a phase. The first phase falls back on `resume_from_checkpoint`."""
        given = self._given_checkpoint
        self._given_checkpoint = None
        if newest := newest_checkpoint(self.scratch / phase):
            return newest
        if given is not None and not _is_whole(Path(given)):
            raise LilymixError(f"{given} is not a whole checkpoint. Leave the flag out: a rerun resumes by itself.")
        return given

    def save_model(self, model: PreTrainedModel, record: RunRecord, processor: Any = None, subfolder: str = "") -> None:
        """Stage a model with its code, processor, record and card."""
        if not self.is_main:
            return
        save_model(self.stage / subfolder, Path(self.output.name, subfolder).as_posix(), model, record, processor)

    def commit(self) -> None:
        """Put the staged files in place. The run's own checkpoints are deleted when it is left."""
        self.wait_for_everyone()
        if self.is_main:
            self.output.commit(self.fingerprint)
        self.finished = self._committed = True
        self.wait_for_everyone()

    def compute_once(self, file: Path, compute: Callable[[], bytes]) -> bytes:
        """The result of work that all processes do together. A resumed run reads it back from `file`."""
        finished = file.exists()
        self.wait_for_everyone()  # or a slow process could find the file that this very call writes
        if finished:
            return file.read_bytes()
        result = compute()
        if self.is_main:
            file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(file, result)
        return result

    def wait_for_everyone(self) -> None:
        if self.args.world_size > 1:
            torch.distributed.barrier()


def changed_settings(args: TrainingArguments) -> dict[str, Any]:
    """The arguments that were set to something other than their default, and that matter to the result."""
    values = _deciding_values(args)
    if isinstance(args, RunConfig):
        return {name: values[name] for name in args._changed if name in values}
    # Plain arguments do not note what was given, and fill in many of the values whose default is None.
    defaults = {argument.name: _default(argument) for argument in dataclasses.fields(args)}
    return {name: value for name, value in values.items() if defaults.get(name) is not None and value != defaults[name]}


def newest_checkpoint(folder: Path) -> str | None:
    """The last checkpoint in `folder` that was written to its end."""
    whole = [checkpoint for checkpoint in folder.glob("checkpoint-*") if _is_whole(checkpoint)]
    if not whole:
        return None
    newest = max(whole, key=lambda checkpoint: int(checkpoint.name.rpartition("-")[2]))
    logger.info("Resuming from %s", newest)
    return str(newest)


def save_model(folder: Path, source: str, model: PreTrainedModel, record: RunRecord, processor: Any = None) -> None:
    """Write a model with its code, processor, record and card. The card's snippet loads it as `source`."""
    forget_trainer_settings(model)
    model.save_pretrained(folder)
    if processor is not None:
        processor.save_pretrained(folder)
    describe_model(folder, source, model, record)


def forget_trainer_settings(model: Any) -> None:
    """Trainer adds `use_cache` to any config. Ours do not use it, and a run that resumed after training lacks it."""
    if model_kind(model) != OTHER_MODEL:
        vars(model.config).pop("use_cache", None)


def describe_model(
    folder: Path, source: str, model: Any, record: RunRecord, header: Mapping[str, Any] | None = None
) -> None:
    """Write the record and the card into a staging folder that holds the model's files."""
    record.save(folder, model_kind(model), sorted(files_in(folder).keys() - {CARD, RECORD_FILE}))
    (folder / CARD).write_text(render_model_card(model, source, record, header), encoding="utf-8")


def check_push_access(args: TrainingArguments) -> str:
    """Create the repository that `args` name if it is missing, and return its full id."""
    return check_access(_repo_id(args), "model", args.hub_private_repo is not False, args.hub_token)


def push_model(folder: Path, args: TrainingArguments, commit_message: str | None = None) -> PushResult:
    """Publish a run's folder where `args` say. It is private unless `hub_private_repo` is False."""
    private = args.hub_private_repo is not False
    pushed = push_folder(folder, _repo_id(args), private, args.hub_token, args.hub_revision, commit_message)
    logger.info("Pushed to %s", pushed.url)
    return pushed


def _repo_id(args: TrainingArguments) -> str:
    return args.hub_model_id or Path(args.output_dir).expanduser().resolve().name


def _deciding_values(args: TrainingArguments) -> dict[str, Any]:
    return {key: value for key, value in args.to_dict().items() if not key.startswith(_OPERATIONAL)}


def refuse_diverged(model: torch.nn.Module, what: str, learning_rate: float) -> None:
    """Stop before weights that are not finite are saved. `what` is a noun such as "policy"."""
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise LilymixError(
            f"Training diverged, and no {what} was written. Try a --learning_rate below {learning_rate:g}."
        )


def _is_whole(checkpoint: Path) -> bool:
    """Trainer writes its state file last, and not atomically."""
    try:
        json.loads((checkpoint / "trainer_state.json").read_bytes())
    except (OSError, ValueError):
        return False
    return True


def _costs_at_default(args: TrainingArguments) -> dict[str, Any]:
    """The defaults of the arguments that cannot change what this run learns."""
    names = set(_COSTS)
    if not args.load_best_model_at_end:  # or else the checkpoints are what the result is chosen from
        names |= {"save_steps", "save_strategy"}
    if args.eval_strategy == "no":
        names |= {"eval_steps", "eval_delay"}
    fields = {argument.name: argument for argument in dataclasses.fields(args)}
    off = dict.fromkeys(fields.keys() & {"activation_checkpointing", "gradient_checkpointing"}, False)
    return {name: _default(fields[name]) for name in fields.keys() & names} | off


def _default(argument: dataclasses.Field[Any]) -> Any:
    return argument.default if argument.default_factory is dataclasses.MISSING else argument.default_factory()
