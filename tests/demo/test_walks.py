import numpy as np
import pytest

from benchmarks.house_turns import score
from lilymix.demo.houses import make_house
from lilymix.demo.walks import write_tour
from lilymix.tours.build import build_tours
from lilymix.tours.settings import TourSettings
from tests.support.tours import save_tiny_action_model


@pytest.mark.slow
def test_a_build_with_real_clip_finds_the_true_rooms_and_turns(tmp_path):
    (tmp_path / "videos").mkdir()
    walks = {f"{seed}": write_tour(make_house(seed), tmp_path / "videos" / f"{seed}.mp4", seed) for seed in (3, 9)}
    settings = TourSettings(
        detector="none", room_model="none", action_model=str(save_tiny_action_model(tmp_path / "actions"))
    )
    results = score(build_tours(tmp_path / "videos", tmp_path / "youtube-vln", settings).path, walks)
    assert all(results["frames kept"])
    assert np.mean(results["true visits found"]) >= 0.9
    assert np.mean(results["named visits named rightly"]) >= 0.9
    assert np.mean(results["actions stated"]) >= 0.6
    assert np.mean(results["stated actions true"]) >= 0.9
