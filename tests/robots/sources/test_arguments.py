import datasets
import h5py
import huggingface_hub
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.robots.inspection import inspect_robots
from lilymix.robots.names import MAX_NAME_BYTES, safe_name, unique_names
from lilymix.robots.settings import RobotsSettings, SourceSettings
from lilymix.robots.sources.arguments import OPTIONS, resolve_sources
from tests.support.robot_formats import as_rlds, assert_same_steps, build, write_rlds, write_robomimic
from tests.support.robots import make_episodes, write_lerobot


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root, episodes = tmp_path_factory.mktemp("lab"), make_episodes([3, 4])
    write_lerobot(root / "lr=1 (old)", episodes)
    write_rlds(root / "kuka/0.1.0", {"train": [as_rlds(episode) for episode in episodes]})
    for name in ("can/ph", "can/mh", "lift/ph", "lift/mh"):
        write_robomimic(root / name / "low_dim.hdf5", episodes)
    return root


def resolve(arguments, **settings):
    return {source.name: source for source in resolve_sources(arguments, RobotsSettings(**settings))}


def test_a_folder_of_datasets_gives_each_a_name_of_its_own(lab):
    formats = {name: source.found.format for name, source in resolve(lab).items()}
    hdf5 = dict.fromkeys(["can_mh", "can_ph", "lift_mh", "lift_ph"], "hdf5")
    assert formats == hdf5 | {"kuka": "rlds", "lr_1_old": "lerobot"}
    assert list(resolve([str(lab / "lr=1 (old)"), f"arm={lab}/kuka/0.1.0"])) == ["arm", "lr_1_old"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{lab}/kuka", "{lab}/kuka/0.1.0"], "both called 'kuka'"),
        (["a={lab}/kuka", "A={lab}/can"], "both called"),
        (["../a={lab}/kuka"], "cannot name a domain"),
        (["a b={lab}/kuka"], "for example 'a_b'"),
        (["a="], "no source after"),
        (["{lab}/nothing"], "does not exist"),
        (["{lab}/lr=1 (old)/meta/info.json"], "Give its folder"),
        (["{lab}/kuka/0.1.0/lab_data-train.tfrecord-00000-of-00001"], "Give its folder"),
    ],
)
def test_bad_arguments(lab, arguments, message):
    with pytest.raises(LilymixError, match=message):
        resolve([argument.format(lab=lab) for argument in arguments])


def test_a_yaml_file_as_people_save_it_and_flags_over_it(lab):
    text = "\ufeffsources:\n\n  arm :\n    path: ' kuka '\n    action: [ a , b ]\n    state: none  \n"
    text += "    split_by: task\n    source_fps: 12.5\n  cans: can/ph\n"
    (path := lab / "sources.yaml").write_bytes(text.replace("\n", "\r\n").encode())
    sources = resolve(path, action=["x", "y"], split_by=["arm=path:run=(.)"], cameras=["cans=top,side"])
    assert sources["arm"].found.path == lab / "kuka/0.1.0"
    assert sources["arm"].options == SourceSettings(("a", "b"), (), split_by="path:run=(.)", source_fps=12.5)
    assert sources["cans"].options == SourceSettings(("x", "y"), cameras=("top", "side"))
    with pytest.raises(LilymixError, match=r"unknown source 'can'.*arm, cans"):
        resolve(path, action=["can=x"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: {a: kuka}", "Did you mean 'sources'"),
        ("sources: {a: {path: kuka, camera: top}}", "Did you mean 'cameras'"),
        ("sources: {a: {action: x}}", "give its `path`"),
        ("sources: {a: {path: kuka, preset: kukka}}", "Did you mean 'kuka'"),
        ("sources: {a: {path: kuka, source_fps: -3}}", "positive number"),
        ("sources:\n  a: kuka\n  a: can", "twice"),
        ("- kuka", "must hold `sources:`"),
    ],
)
def test_mistakes_in_a_yaml_file(lab, text, message):
    (path := lab / "bad.yaml").write_text(text)
    with pytest.raises(LilymixError, match=message):
        resolve(path)


def test_names_that_yaml_would_change_stay_as_typed(lab):
    (path := lab / "sources.yaml").write_text("sources: {no: kuka, 010: {path: kuka, split_by: 1.10}}")
    found = {source.name: source.options.split_by for source in resolve_sources(path, RobotsSettings())}
    assert found == {"no": None, "010": "1.10"}


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.just("a"), SCALARS)


@given(st.dictionaries(st.sampled_from(OPTIONS), VALUES, max_size=3))
def test_any_yaml_options_give_text_or_a_message_that_names_the_file(lab, options):
    (path := lab / "any.yaml").write_text(yaml.safe_dump({"sources": {"a": {"path": "kuka", **options}}}))
    try:
        parsed = resolve(path)["a"].options
    except LilymixError as error:
        assert "any.yaml" in str(error)
    else:
        assert all(isinstance(key, str) and key for key in (*(parsed.action or ()), *(parsed.state or ())))
        assert parsed.source_fps is None or parsed.source_fps > 0


@given(st.lists(st.text() | st.sampled_from(["a", "A", "a.", "..", "con", "../x", "é" * 200, "é" * 201]), unique=True))
def test_any_texts_give_distinct_names_that_are_safe_as_paths_and_configs(texts):
    names = list(unique_names(texts).values())
    assert len({name.casefold() for name in names}) == len(texts)
    for name in names:
        assert datasets.BuilderConfig(name=name).name == safe_name(name)
        assert name.isprintable() and name[0] not in ".-" and ".." not in name and len(name.encode()) <= MAX_NAME_BYTES


def test_a_hub_id_and_a_sample_that_downloads_only_its_own_videos(hub, tmp_path):
    episodes = make_episodes([4, 5, 6, 7, 8], cameras=["top", "wrist"])
    huggingface_hub.create_repo("lab/pick", repo_type="dataset")
    folder = write_lerobot(tmp_path / "pick", episodes)
    commit = huggingface_hub.upload_folder(repo_id="lab/pick", repo_type="dataset", folder_path=folder).oid
    snapshot = resolve("lab/pick", no_images=True)["pick"].found.path
    assert not list(snapshot.rglob("*.mp4"))

    sample = build("lab/pick", tmp_path / "sample", max_episodes=2, cameras=["top"]).domains["pick"]
    numbers = sorted(sample.episodes["train"].source + sample.episodes["validation"].source)
    assert sorted(int(path.stem[-6:]) for path in snapshot.rglob("*.mp4")) == numbers

    dataset = build(f"lab/pick@{commit}", tmp_path / "out")
    assert_same_steps(dataset, episodes)
    assert (dataset.domains["pick"].source_id, dataset.domains["pick"].source_revision) == ("lab/pick", commit)


def test_nothing_in_a_folder_of_datasets_is_passed_over_in_silence(tmp_path):
    write_robomimic(tmp_path / "sim.hdf5", make_episodes([3]))
    datasets.Dataset.from_dict({"episode": [0], "action": [[1.0]]}).to_parquet(tmp_path / "plain/train.parquet")
    (tmp_path / "scores.csv").write_text("run,score\n1,2\n")
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file["kernel"] = [1.0]
    assert {name: source.found.format for name, source in resolve(tmp_path).items()} == {
        "plain": "datasets",
        "sim": "hdf5",
    }
    assert "scores.csv; weights.h5" in inspect_robots(tmp_path)[0].findings[0]
