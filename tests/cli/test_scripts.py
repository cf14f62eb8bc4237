import runpy
import sys

import pytest

from tests.support.processes import ROOT

ABSENT = {
    "dataset_scripts/r2r.py": ["absent"],
    "dataset_scripts/reverie.py": ["absent"],
    "dataset_scripts/robot_domains.py": ["absent"],
    "dataset_scripts/youtube_vln.py": ["absent"],
    "examples/run_pretraining.py": ["--dataset", "absent", "--output_dir", "out"],
    "examples/run_push.py": ["--folder", "absent", "--namespace", "lab"],
}


@pytest.mark.parametrize("script", ABSENT)
def test_a_missing_input_is_named_without_a_traceback(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, *ABSENT[script]])
    monkeypatch.setattr("logging.basicConfig", lambda **settings: None)
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / script), run_name="__main__")
    assert stop.value.code and "absent" in f"{stop.value.code} {capsys.readouterr().err}"
    assert list(tmp_path.iterdir()) == []
