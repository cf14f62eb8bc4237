"""Uploading an artefact's files with its card, privately unless it is meant to be public."""

import contextlib
import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError, RevisionNotFoundError
from huggingface_hub.utils import httpx

from lilymix.errors import LilymixError
from lilymix.hub.cards import (
    RECORD_FILE,
    RunRecord,
    join_card,
    read_card_header,
    render_card,
    retarget_card,
    split_card,
)
from lilymix.hub.output import CARD
from lilymix.hub.refusals import upload_refusal
from lilymix.textfiles import read_json, read_text


@dataclass(frozen=True)
class Artefact:
    """The `files` of a `folder` that belong in a repository.

    Attributes:
        supersedes: What an earlier push may have left in the repository. Other files there are the owner's, and stay.
        tag: A tag that readers ask for, which moves to the last commit.
        patterns: Match just the `files`, where those are too many to be matched one by one.
    """

    folder: Path
    repo_type: str
    kind: str
    files: list[str]
    supersedes: re.Pattern[str] | None = None
    tag: str | None = None
    patterns: tuple[str, ...] = ()


@dataclass(frozen=True)
class PushResult:
    url: str
    files: tuple[str, ...]
    private: bool
    commit: CommitInfo


def upload(
    artefact: Artefact,
    repo_id: str,
    private: bool = True,
    token: str | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
) -> PushResult:
    folder = artefact.folder
    repo_id = check_access(repo_id, artefact.repo_type, private, token)
    api = HfApi(token=token)
    target: dict[str, Any] = {"repo_id": repo_id, "repo_type": artefact.repo_type, "revision": revision}
    with hub_errors(repo_id):
        if revision is not None:
            api.create_branch(repo_id, branch=revision, repo_type=artefact.repo_type, exist_ok=True)
        info = api.repo_info(**target)
        remote = set(api.list_repo_files(**target))
        card = card_for_repository(api, repo_id, artefact.repo_type, revision, _card(folder, artefact.kind, repo_id))
        operations: list[CommitOperationAdd | CommitOperationDelete] = []
        if artefact.repo_type == "dataset":
            # The library may take several commits. No reader opens these files until the card or the tag names them.
            patterns = list(artefact.patterns) or [glob.escape(name) for name in artefact.files]
            api.upload_folder(folder_path=folder, allow_patterns=patterns, commit_message="Add the data", **target)
        else:
            operations += [CommitOperationAdd(name, folder / name) for name in artefact.files]
        if card:
            operations.append(CommitOperationAdd(CARD, card.encode()))
        if old := artefact.supersedes:
            earlier = set(filter(old.fullmatch, remote))
            if RECORD_FILE in earlier:  # an earlier run's weights.json, for one, is not this model's
                earlier.update(read_json(api.hf_hub_download(filename=RECORD_FILE, **target)).get("files", ()))
            operations += map(CommitOperationDelete, sorted((earlier & remote).difference(artefact.files)))
        message = commit_message or f"Upload {artefact.kind} with lilymix"
        commit = api.create_commit(operations=operations, commit_message=message, **target)
        if artefact.tag and revision is None:
            with contextlib.suppress(RevisionNotFoundError):
                api.delete_tag(repo_id, tag=artefact.tag, repo_type=artefact.repo_type)
            api.create_tag(repo_id, tag=artefact.tag, repo_type=artefact.repo_type)
    prefix = "datasets/" if artefact.repo_type == "dataset" else ""
    files = (*artefact.files, *([CARD] if card else []))
    return PushResult(f"{api.endpoint}/{prefix}{repo_id}", files, bool(info.private), commit)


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
