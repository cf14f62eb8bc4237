"""Why a download from the Hub or an upload to it failed, and the way out, whichever library met the failure."""

from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError

from lilymix.errors import causes

_DOWNLOAD_ADVICE = {
    401: "Check the name; for a private repository, run `hf auth login`.",
    403: "Your token, or a proxy on the way, does not allow it. Run `hf auth login` with a token that may read it.",
    404: "Check the name and revision; for a private repository, run `hf auth login`.",
    429: "There were too many requests. Wait a few minutes; `hf auth login` raises the limit.",
}
_UPLOAD_ADVICE = {
    401: "The Hub does not accept the token. Run `hf auth login` with one that has write access.",
    403: "The token may not write there, or the account's storage is full. Use your own namespace or a token with "
    "write access to it, or free some storage.",
    413: "The Hub takes no file that large, or the account's storage is full.",
    429: "There were too many requests. Wait, then push again to resume.",
}


def download_refusal(error: BaseException) -> str | None:
    """The cause and the way out, or None if the Hub gave no answer."""
    if (answer := _answer(error)) is None:
        return None
    if isinstance(answer, GatedRepoError):
        advice = "The repository is gated: ask for access on its page, then run `hf auth login` with that account."
    else:
        status = 404 if isinstance(answer, RepositoryNotFoundError) else answer.response.status_code
        advice = _DOWNLOAD_ADVICE.get(status, "Run the command again later.")
    return f"{_describe(answer)} {advice}"


def upload_refusal(error: BaseException) -> str:
    """A large file's failure comes wrapped in an error that names the file and not the reason, so both are told."""
    if (answer := _answer(error)) is None:
        said = dict.fromkeys(_one_line(cause) for cause in (error, list(causes(error))[-1]))
        return f"{' '.join(said)} Push again to resume."
    advice = _UPLOAD_ADVICE.get(answer.response.status_code, "Push again to resume.")
    return f"{'' if answer is error else _one_line(error) + ' '}{_describe(answer)} {advice}"


def _answer(error: BaseException) -> HfHubHTTPError | None:
    return next((cause for cause in causes(error) if isinstance(cause, HfHubHTTPError)), None)


def _describe(answer: HfHubHTTPError) -> str:
    # Not the exception's own text, which holds a signed URL.
    reason = answer.server_message or answer.response.reason_phrase
    return f"The server answered {answer.response.status_code}: {_one_line(reason)}"


def _one_line(text: object) -> str:
    return " ".join(str(text).split())[:300].rstrip(".") + "."
