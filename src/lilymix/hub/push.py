"""Publishing a dataset, a model or mixture weights, and nothing else that lies in its folder."""

import fnmatch
import re
from pathlib import Path

from lilymix.errors import LilymixError, format_list
from lilymix.hub.cards import RECORD_FILE, read_card_header
from lilymix.hub.locations import inside, locate
from lilymix.hub.stored import open_dataset
from lilymix.hub.upload import Artefact, PushResult, upload
from lilymix.hub.weights_file import KIND, WEIGHTS_FILE, read_weights_file
from lilymix.textfiles import StrPath, read_json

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
_OLD_MODEL = re.compile(rf"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|{re.escape(RECORD_FILE)}")
LEROBOT_KIND = "lerobot"
_LEROBOT_FILES = (
    *("data/chunk-*/file-*.parquet", "meta/episodes/chunk-*/file-*.parquet", "videos/*/chunk-*/file-*.mp4"),
    *("data/chunk-*/episode_*.parquet", "videos/chunk-*/*/episode_*.mp4"),
    *("meta/info.json", "meta/stats.json", "meta/origins.csv", "meta/modality.json"),
    *("meta/tasks.parquet", "meta/subtasks.parquet"),
    *("meta/tasks.jsonl", "meta/episodes.jsonl", "meta/episodes_stats.jsonl"),
)
_LEROBOT = re.compile("|".join(map(fnmatch.translate, _LEROBOT_FILES)))


def push_folder(
    folder: StrPath,
    repo_id: str,
    private: bool = True,
    token: str | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
) -> PushResult:
    """Upload the artefact in `folder` to a repository, which is created if need be.

    ```python
    from lilymix import push_folder

    print(push_folder("robots", "you/robots").url)
    ```

    Readers see the previous version until the last commit. After an interruption, calling this again sends only the
    shards that have not arrived.
    """
    return upload(_find_artefact(locate(Path(folder))), repo_id, private, token, revision, commit_message)


class PushableFolder:
    """Gives `push_to_hub` to a result that has the `path` of its output folder."""

    path: Path

    def push_to_hub(
        self, repo_id: str, private: bool = True, token: str | None = None, revision: str | None = None
    ) -> PushResult:
        """Publish the data with its card. A new repository is private unless `private=False`."""
        return push_folder(self.path, repo_id, private, token, revision)


def _find_artefact(folder: Path) -> Artefact:
    header = read_card_header(folder)
    if header.get("lilymix", {}).get("kind") == LEROBOT_KIND:
        names = sorted(file.relative_to(folder).as_posix() for file in folder.glob("[!.]*/**/*.*"))
        files = list(filter(_LEROBOT.fullmatch, names))
        version = read_json(folder / "meta/info.json")["codebase_version"]  # LeRobot downloads the commit of that tag
        return Artefact(folder, "dataset", LEROBOT_KIND, files, _LEROBOT, version, _LEROBOT_FILES)
    if "configs" in header:
        return open_dataset(folder).artefact
    record = read_json(folder / RECORD_FILE) if (folder / RECORD_FILE).is_file() else {}
    if "files" in record:
        if missing := [name for name in record["files"] if not inside(folder, name).is_file()]:
            raise LilymixError(f"{folder} lacks {format_list(missing)}. Save the model again.")
        return Artefact(folder, "model", record["kind"], [*record["files"], RECORD_FILE], _OLD_MODEL)
    # `save_pretrained` leaves no list of what it wrote.
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    if "format_version" in config and "auto_map" in config:
        names = sorted(file.name for file in folder.iterdir() if file.is_file())
        files = [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in _MODEL_FILES)]
        if not any(name.endswith(".safetensors") for name in files):
            raise LilymixError(f"{folder} has a config.json but no model.safetensors. Save the model again.")
        # The model's own code, and no script that the user keeps beside it.
        code = {file.name for file in (Path(__file__).parents[1] / "models").glob("*/[!_]*.py")}
        return Artefact(
            folder, "model", config["model_type"], files + [name for name in names if name in code], _OLD_MODEL
        )
    if (folder / WEIGHTS_FILE).is_file():
        read_weights_file(folder)  # refuses a file that nobody could load
        return Artefact(folder, "model", KIND, [WEIGHTS_FILE])
    raise LilymixError(
        f"{folder} holds no lilymix dataset, model or {WEIGHTS_FILE}. Give the --output_dir of a lilymix command."
    )
