"""Videos that stay on the Hub until they are needed, so that a sample of a huge dataset downloads only its own."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub

from lilymix.hub.locations import downloading, inside

_DOWNLOADS_AT_ONCE = 8


@dataclass(frozen=True)
class HubVideos:
    repo_id: str
    snapshot: Path
    """The cache's folder for one commit, which is named after that commit."""

    def paths(self) -> list[Path]:
        """Where each of the repository's files lies, or will once it is fetched."""
        with self._asking():
            names = huggingface_hub.list_repo_files(self.repo_id, repo_type="dataset", revision=self.snapshot.name)
        return [inside(self.snapshot, name) for name in names]

    def fetch(self, paths: Iterable[Path]) -> None:
        names = sorted({path.relative_to(self.snapshot).as_posix() for path in paths if not path.exists()})
        with self._asking(), ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(self._download, names))

    def _download(self, name: str) -> None:
        huggingface_hub.hf_hub_download(self.repo_id, name, repo_type="dataset", revision=self.snapshot.name)

    def _asking(self) -> AbstractContextManager[None]:
        failure = f"The Hub did not serve the videos of {self.repo_id}."
        return downloading(failure, "Run the command again, or pass --no_images.")
