"""Inputs that are made on the spot, as a cluster's nodes seldom reach the internet."""

import pytest

from lilymix import RobotsSettings, build_robots
from lilymix.demo.arm import write_demonstrations
from lilymix.demo.houses import make_house
from lilymix.demo.walks import write_tour
from tests.support.navigation import write_task
from tests.support.random_models import save_resnet18
from tests.support.tours import save_tiny_encoder


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """A command that reached for a download, or for one that is cached, fails here too."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty-cache"))


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for seed in range(2):
        write_tour(make_house(seed), folder / f"house_{seed}.mp4")
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder") / "tiny-encoder")


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return save_resnet18(tmp_path_factory.mktemp("resnet") / "resnet18")


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    """A tiny R2R and REVERIE, with an untrained Lily in `lily`."""
    return write_task(tmp_path_factory.mktemp("task"))


@pytest.fixture(scope="session")
def robots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robots")
    write_demonstrations(folder / "arm", episodes=3)
    build_robots([str(folder / "arm")], folder / "robots", RobotsSettings(split_by="operator", image_size=16))
    return folder / "robots"
