"""`push_to_hub` for the models and the processor: transformers' own, with lilymix's defaults and card."""

from collections.abc import Callable
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from lilymix.hub.cards import RECORD_FILE, join_card, render_card, render_model_card, split_card
from lilymix.hub.output import CARD
from lilymix.hub.upload import card_for_repository, check_access, hub_errors


def extend_push_to_hub(*classes: Any) -> None:
    """Done from outside, because these classes are also remote code and cannot import lilymix."""
    for cls in classes:
        cls.push_to_hub = _extended(cls.push_to_hub)


def _extended(push: Callable[..., Any]) -> Callable[..., Any]:
    def push_to_hub(self: Any, repo_id: str, *, private: bool | None = True, **kwargs: Any) -> Any:
        """Push as transformers does, but privately unless `private=False`, and with a card whose snippet runs.

        The card holds no results, since the weights may have changed since a run measured them. A card that the
        repository's owner wrote is kept.
        """
        token, revision = kwargs.get("token"), kwargs.get("revision")
        if kwargs.get("create_pr"):  # needs no write access, and the card is for the owner to decide
            with hub_errors(repo_id):
                return push(self, repo_id, private=private, **kwargs)

        repo_id = check_access(repo_id, "model", private is not False, token)
        api, is_model = HfApi(token=token), hasattr(self, "config")
        with hub_errors(repo_id):
            if revision is not None:
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            remote = api.list_repo_files(repo_id, revision=revision)
            # Made before the push, which writes a README of transformers' own where it finds none.
            kind = self.config.model_type if is_model else "lily"
            general = render_card(kind, repo_id, header={"library_name": "transformers"})
            card = card_for_repository(api, repo_id, "model", revision, general)
            commit = push(self, repo_id, private=private, **kwargs)
            if card is None or (CARD in remote and not is_model):
                return commit
            if is_model:  # only now does its config say which classes load it
                card = join_card(split_card(card, CARD)[0], split_card(render_model_card(self, repo_id), CARD)[1])
            operations: list[Any] = [CommitOperationAdd(CARD, card.encode())]
            if RECORD_FILE in remote:
                operations.append(CommitOperationDelete(RECORD_FILE))
            return api.create_commit(repo_id, operations, commit_message="Write the card", revision=revision)

    return push_to_hub
