"""Publishing a dataset, a model or mixture weights, and nothing else that lies in its folder."""

import contextlib
import fnmatch
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError, RevisionNotFoundError
from huggingface_hub.utils import httpx

from lilymix.errors import LilymixError
from lilymix.hub.cards import RECORD_FILE, RunRecord, join_card, render_card, retarget_card, split_card
from lilymix.hub.locations import locate
from lilymix.hub.output import CARD
from lilymix.hub.refusals import upload_refusal
from lilymix.hub.stored import open_dataset, read_card_header
from lilymix.hub.weights_file import KIND, WEIGHTS_FILE, read_weights_file
from lilymix.textfiles import StrPath, read_json, read_text

logger = logging.getLogger(__name__)

_MODEL_FILES = (
    "config.json",
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.txt",
    "processor_config.json",
    "preprocessor_config.json",
    RECORD_FILE,
)
# What an earlier push may have left in the repository. Other files there are the owner's, and stay.
_OLD_DATA = re.compile(r"data/[^/]+/\w+-\d{5}-[0-9a-f]{16}\.parquet|metadata-[0-9a-f]{16}\.json")
_OLD_MODEL = re.compile(rf"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|{re.escape(RECORD_FILE)}")
_SHARD = re.compile(r".*-[0-9a-f]{16}\.parquet")
_FILES_PER_COMMIT = 50
LEROBOT_KIND, LEROBOT_VERSION = "lerobot", "v3.0"
_LEROBOT = re.compile(
    r"(data|meta/episodes|videos/[^/]+)/chunk-\d+/file-\d+\.(parquet|mp4)"
    r"|meta/(info\.json|stats\.json|tasks\.parquet|origins\.csv)"
)


@dataclass(frozen=True)
class PushResult:
    url: str
    files: tuple[str, ...]
    private: bool


@dataclass(frozen=True)
class _Artefact:
    repo_type: str
    kind: str
    files: list[str]
    supersedes: re.Pattern[str] | None = None


def push_folder(
    folder: StrPath, repo_id: str, private: bool = True, token: str | None = None, revision: str | None = None
) -> PushResult:
    """Upload the artefact in `folder` to a repository, which is created if need be.

    ```python
    from lilymix import push_folder

    print(push_folder("robots", "you/robots").url)
    ```

    Readers see the previous version until the last commit. After an interruption, calling this again sends only the
    shards that have not arrived.
    """
    path = locate(Path(folder))
    artefact = _find_artefact(path)
    repo_id = check_access(repo_id, artefact.repo_type, private, token)
    api = HfApi(token=token)
    with hub_errors(repo_id):
        if revision is not None:
            api.create_branch(repo_id, branch=revision, repo_type=artefact.repo_type, exist_ok=True)
        info = api.repo_info(repo_id, repo_type=artefact.repo_type, revision=revision)
        remote = set(api.list_repo_files(repo_id, repo_type=artefact.repo_type, revision=revision))
        card = card_for_repository(api, repo_id, artefact.repo_type, revision, _card(path, artefact.kind, repo_id))

        def commit(names: list[str], message: str, *others: CommitOperationAdd | CommitOperationDelete) -> None:
            operations = [*(CommitOperationAdd(name, path / name) for name in names), *others]
            api.create_commit(
                repo_id, operations, commit_message=message, repo_type=artefact.repo_type, revision=revision
            )

        # A shard is named after its content, and no reader opens it until the card lists it.
        shards = [name for name in artefact.files if _SHARD.fullmatch(name) and name not in remote]
        while len(shards) > _FILES_PER_COMMIT:
            commit(shards[:_FILES_PER_COMMIT], "Add shards")
            shards = shards[_FILES_PER_COMMIT:]
        old = artefact.supersedes
        stale = sorted(name for name in remote.difference(artefact.files) if old and old.fullmatch(name))
        commit(
            shards + [name for name in artefact.files if not _SHARD.fullmatch(name)],
            f"Upload {artefact.kind} with lilymix",
            *([CommitOperationAdd(CARD, card.encode())] if card else []),
            *(CommitOperationDelete(name) for name in stale),
        )
        if artefact.kind == LEROBOT_KIND and revision is None:  # LeRobot downloads the commit that has this tag
            with contextlib.suppress(RevisionNotFoundError):
                api.delete_tag(repo_id, tag=LEROBOT_VERSION, repo_type="dataset")
            api.create_tag(repo_id, tag=LEROBOT_VERSION, repo_type="dataset")
    prefix = "datasets/" if artefact.repo_type == "dataset" else ""
    return PushResult(
        f"{api.endpoint}/{prefix}{repo_id}", (*artefact.files, *([CARD] if card else [])), bool(info.private)
    )


def check_access(repo_id: str, repo_type: str, private: bool = True, token: str | None = None) -> str:
    """Create the repository if it is missing, check that it can be written, and return its full id.

    A private push to a repository that is already public is refused: it would publish what was meant to stay private.
    """
    if not (token or huggingface_hub.get_token()):
        raise LilymixError(f"Pushing to {repo_id} needs a Hub token with write access. Run `hf auth login` first.")
    api = HfApi(token=token)
    with hub_errors(repo_id):
        repo_id = api.create_repo(repo_id, repo_type=repo_type, private=private, exist_ok=True).repo_id
        api.auth_check(repo_id, repo_type=repo_type, write=True)
        if private and not api.repo_info(repo_id, repo_type=repo_type).private:
            raise LilymixError(
                f"{repo_id} exists and is public. To publish there, add --public (when training, "
                "--hub_private_repo false; in Python, private=False)."
            )
    return repo_id


def card_for_repository(api: HfApi, repo_id: str, repo_type: str, revision: str | None, card: str) -> str | None:
    """`card` with the entries that the owner added to the repository's header, such as a licence.

    None if the repository has a README of the owner's own, which stays. One that holds another kind of artefact is
    refused.
    """
    if not api.file_exists(repo_id, CARD, repo_type=repo_type, revision=revision):
        return card
    file = api.hf_hub_download(repo_id, CARD, repo_type=repo_type, revision=revision)
    theirs, their_text = split_card(read_text(file), repo_id)
    ours, text = split_card(card, CARD)
    kind = ours["lilymix"]["kind"]
    if "lilymix" in theirs and theirs["lilymix"]["kind"] != kind:
        raise LilymixError(f"{repo_id} holds {theirs['lilymix']['kind']}, not {kind}. Push to another repository.")
    if "lilymix" in theirs or not their_text.strip():
        return join_card(theirs | ours, text)
    if repo_type == "dataset":
        raise LilymixError(
            f"{repo_id} has a {CARD} that lilymix did not write, and a dataset needs its card in that place. "
            "Rename that file on the Hub, or push to another repository."
        )
    return None


def _find_artefact(folder: Path) -> _Artefact:
    header = read_card_header(folder)
    if header.get("lilymix", {}).get("kind") == LEROBOT_KIND:
        names = sorted(file.relative_to(folder).as_posix() for file in folder.glob("[!.]*/**/*.*"))
        return _Artefact("dataset", LEROBOT_KIND, list(filter(_LEROBOT.fullmatch, names)), _LEROBOT)
    if "configs" in header:
        stored = open_dataset(folder)
        return _Artefact("dataset", stored.kind, [*stored.shard_names, stored.metadata_file], _OLD_DATA)
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    if "format_version" in config and "auto_map" in config:
        names = sorted(file.name for file in folder.iterdir() if file.is_file())
        files = [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in _MODEL_FILES)]
        if not any(name.endswith(".safetensors") for name in files):
            raise LilymixError(f"{folder} has a config.json but no model.safetensors. Save the model again.")
        # The model's own code, and no script that the user keeps beside it.
        code = {file.name for file in (Path(__file__).parents[1] / "models").glob("*/[!_]*.py")}
        return _Artefact("model", config["model_type"], files + [name for name in names if name in code], _OLD_MODEL)
    if (folder / WEIGHTS_FILE).is_file():
        read_weights_file(folder)  # refuses a file that nobody could load
        return _Artefact("model", KIND, [WEIGHTS_FILE])
    raise LilymixError(
        f"{folder} holds no lilymix dataset, model or {WEIGHTS_FILE}. Give the --output_dir of a lilymix command."
    )


def _card(folder: Path, kind: str, repo_id: str) -> str:
    if ours := read_card_header(folder).get("lilymix"):
        return retarget_card(read_text(folder / CARD), ours["source"], repo_id)
    # Any other README here is the user's own and may not be meant for the public.
    return render_card(kind, repo_id, RunRecord.load(folder) if (folder / RECORD_FILE).is_file() else None)


@contextlib.contextmanager
def hub_errors(repo_id: str) -> Iterator[None]:
    """Turn what the Hub client raises during a push into a message with the way out."""
    try:
        yield
    except HFValidationError as error:
        raise LilymixError(f"{repo_id!r} is not a valid repository id. Give one such as you/name.") from error
    except (OSError, httpx.HTTPError, RuntimeError, ValueError) as error:  # the last two from a large file's upload
        raise LilymixError(
            f"Cannot push to {repo_id}. {upload_refusal(error)} The local files are unchanged."
        ) from error
