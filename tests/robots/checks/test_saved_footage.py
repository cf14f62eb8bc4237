import pytest

from lilymix import RobotsSettings, audit_robots, build_robots
from lilymix.robots.checks import loading
from lilymix.robots.checks.footage import Footage
from tests.support.folders import contents
from tests.support.robots import make_episodes, write_lerobot

ALONE = RobotsSettings(num_proc=1)


@pytest.mark.parametrize("is_built", [False, True])
def test_an_interrupted_audit_decodes_only_the_rest(is_built, tmp_path, monkeypatch):
    data = write_lerobot(tmp_path / "demos", make_episodes([10] * 6, cameras=["top"]))
    data = build_robots(data, tmp_path / "robots", ALONE) if is_built else data
    monkeypatch.setattr(loading, "_BATCH_STEPS", (20, 20))
    audit_robots(data, tmp_path / "whole", ALONE)
    decode, decoded = Footage.of, []

    def interrupt_at_the_fourth(*arguments):
        decoded.append(None)
        if len(decoded) == 4:
            raise KeyboardInterrupt
        return decode(*arguments)

    monkeypatch.setattr(Footage, "of", interrupt_at_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        audit_robots(data, tmp_path / "resumed", ALONE)
    audit_robots(data, tmp_path / "resumed", ALONE)
    assert len(decoded) == 4 + 4  # the first batch of two episodes was finished
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")
    assert not list(tmp_path.glob(".resumed.lilymix/**/*.arrow"))
