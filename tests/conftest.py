import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

import datasets
import huggingface_hub
import pytest
from hypothesis import HealthCheck, settings

from lilymix_cli.main import main
from tests.support import processes
from tests.support.artefacts import make_artefacts
from tests.support.browser import browser, page  # noqa: F401 (fixtures)
from tests.support.hosts import hosts  # noqa: F401 (a fixture)
from tests.support.hub import LoopbackHub

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@dataclass(frozen=True)
class CommandResult:
    code: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def private_datasets_cache(tmp_path_factory):
    """Keep the tests' datasets out of the user's cache, here and in child processes."""
    cache = tmp_path_factory.mktemp("datasets-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", cache)
        patch.setenv("HF_DATASETS_CACHE", str(cache))
        patch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(cache / "assets"))
        patch.setenv("HF_ASSETS_CACHE", str(cache / "assets"))
        patch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        patch.setenv("HF_MODULES_CACHE", str(cache / "modules"))
        patch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(cache / "modules"))
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("LILYMIX_TEST_DATA", processes.ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the real test inputs are not in {folder}; set LILYMIX_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def navigation_data(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("navigation")
    with tarfile.open(shared_data / "navigation.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "navigation"


@pytest.fixture
def cli(capsys):
    """Run a lilymix command in this process."""

    def run(*args):
        capsys.readouterr()
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
        return CommandResult(code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def python():
    return processes.python


@pytest.fixture(scope="session")
def torchrun():
    return processes.torchrun


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """An empty Hub on loopback, with this process and its children logged in to it and to no other."""
    server = LoopbackHub()
    home = tmp_path_factory.mktemp("hub-home")
    for name, value in server.environment(home).items():
        monkeypatch.setenv(name, value)
    constants = huggingface_hub.constants
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # its client keeps the first endpoint that it meets
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", server.url)
    monkeypatch.setattr(
        datasets.config,
        "HUB_DATASETS_URL",
        server.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
    )
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def artefacts(tmp_path_factory):
    """A folder with a tiny artefact of every kind, and their sources. Do not write to it."""
    if made := os.environ.get("LILYMIX_TEST_ARTEFACTS"):  # by the test that started this run of pytest
        return Path(made)
    return make_artefacts(tmp_path_factory.mktemp("artefacts"))
