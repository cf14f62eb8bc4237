import pytest

from lilymix import LilyModel, MixtureWeights
from lilymix.errors import LilymixError
from lilymix.hub.locations import load_pretrained
from lilymix.hub.push import push_folder
from lilymix.hub.stored import open_dataset
from lilymix.tours.encoder import DEFAULT_ENCODER, locate_encoder
from tests.support.folders import contents, write_numbers
from tests.support.hub import READ_TOKEN, Refusal, Repo
from tests.support.lily import save_tiny_lily


def rows(source):
    return list(open_dataset(source).load("numbers", "train")["n"])


def test_a_push_is_private_and_holds_only_the_dataset(hub, cli, tmp_path):
    ours = set(contents(write_numbers(tmp_path, range(5))))
    (tmp_path / "report.html").write_text("frames")
    (tmp_path / "data" / "mine.parquet").write_text("mine")
    result = cli("push", tmp_path, "lab/numbers")
    assert result.code == 0 and f"{hub.url}/datasets/lab/numbers (private)" in result.out
    assert set(hub.files("lab/numbers", "dataset")) == ours
    assert rows("lab/numbers") == [0, 1, 2, 3, 4]


def test_a_smaller_rebuild_leaves_no_stale_shard_and_the_old_revision_still_loads(hub, tmp_path):
    push_folder(write_numbers(tmp_path, range(6), rows_per_shard=2), "lab/numbers")
    repo = hub.repos["dataset", "lab/numbers"]
    first = repo.sha()
    repo.files()["LICENSE"] = b"added on the Hub"
    push_folder(write_numbers(tmp_path, [9]), "lab/numbers")
    assert set(repo.files()) == {*contents(tmp_path), "LICENSE"}
    assert rows("lab/numbers") == [9]
    assert rows(f"lab/numbers@{first}") == [0, 1, 2, 3, 4, 5]


def test_a_push_to_a_branch_leaves_main_alone(hub, tmp_path):
    push_folder(write_numbers(tmp_path, [1]), "lab/numbers")
    push_folder(write_numbers(tmp_path, [2]), "lab/numbers", revision="trial")
    assert (rows("lab/numbers"), rows("lab/numbers@trial")) == ([1], [2])


def test_an_interrupted_push_keeps_the_old_rows_and_resumes(hub, tmp_path):
    push_folder(write_numbers(tmp_path, [-1]), "lab/numbers")
    write_numbers(tmp_path, range(110), rows_per_shard=1)
    hub.commits_left = 1
    with pytest.raises(LilymixError, match="Push again to resume"):
        push_folder(tmp_path, "lab/numbers")
    assert rows("lab/numbers") == [-1]
    hub.commits_left = 2
    push_folder(tmp_path, "lab/numbers")
    assert len(hub.uploads) == len(set(hub.uploads)) == 111
    assert set(hub.files("lab/numbers", "dataset")) == set(contents(tmp_path))


@pytest.mark.parametrize(
    ("token", "repo_id", "cause"),
    [
        ("", "lab/numbers", "needs a Hub token"),
        ("hf_expired", "lab/numbers", "does not accept the token"),
        (READ_TOKEN, "lab/numbers", "may not write"),
        (READ_TOKEN, "not a/valid/id", "not a valid repository id"),
    ],
)
def test_a_refusal_is_explained_before_anything_is_sent(hub, cli, tmp_path, monkeypatch, token, repo_id, cause):
    before = contents(write_numbers(tmp_path, range(5)))
    monkeypatch.setenv("HF_TOKEN", token)
    result = cli("push", tmp_path, repo_id)
    assert result.code == 1 and cause in result.err
    assert hub.uploads == [] and contents(tmp_path) == before


def test_a_private_push_never_lands_in_a_public_repository(hub, cli, tmp_path):
    assert "(public)" in cli("push", write_numbers(tmp_path, [1]), "lab/numbers", "--public").out
    result = cli("push", write_numbers(tmp_path, [2]), "lab/numbers")
    assert result.code == 1 and "is public" in result.err
    assert rows("lab/numbers") == [1]


def test_a_folder_without_an_artefact_and_a_missing_repository_are_named(hub, cli, tmp_path):
    assert "holds no lilymix dataset" in cli("push", tmp_path, "lab/nothing").err
    assert hub.repos == {}
    with pytest.raises(LilymixError, match="lab/nothing is not a local path"):
        open_dataset("lab/nothing")


def test_the_owners_licence_and_readme_on_the_hub_are_kept(hub, tmp_path):
    hub.repos["dataset", "lab/numbers"] = Repo(True, {"0" * 40: {"README.md": b"---\nlicense: mit\n---\n"}})
    push_folder(write_numbers(tmp_path / "numbers", [1]), "lab/numbers")
    assert b"license: mit" in hub.files("lab/numbers", "dataset")["README.md"] and rows("lab/numbers") == [1]

    theirs = {"README.md": b"# Ours", "model.safetensors": b"weights"}
    for kind in ("dataset", "model"):
        hub.repos[kind, "lab/theirs"] = Repo(True, {"0" * 40: dict(theirs)})
    with pytest.raises(LilymixError, match="did not write"):
        push_folder(tmp_path / "numbers", "lab/theirs")
    MixtureWeights({"a": 1}).push_to_hub("lab/theirs")
    assert hub.files("lab/theirs", "dataset") == theirs
    assert hub.files("lab/theirs").items() > theirs.items()


def test_a_model_is_told_from_the_weights_beside_it_and_neither_replaces_the_other(hub, tmp_path):
    lily = save_tiny_lily(tmp_path / "lily")
    (lily / "weights.json").write_text('{"weights": {"a": 1}}')
    assert "model.safetensors" in push_folder(lily, "lab/lily").files
    with pytest.raises(LilymixError, match="holds lily, not mixture-weights"):
        MixtureWeights({"a": 1}).push_to_hub("lab/lily")


def test_weights_that_would_not_load_are_not_pushed(hub, tmp_path):
    (tmp_path / "weights.json").write_text('{"weights": {"a": -1}}')
    with pytest.raises(LilymixError, match="at least 0"):
        push_folder(tmp_path, "lab/weights")
    assert hub.repos == {}


@pytest.mark.parametrize(
    ("part", "refusal", "said"),
    [
        ("/commit/", Refusal(403, message="Storage limit reached"), ["403: Storage limit reached.", "free some"]),
        ("/blobs/", Refusal(403, message="Request has expired"), ["train-00000", "403: Request has expired."]),
        ("/blobs/", Refusal(413), ["train-00000", "413", "no file that large"]),
        ("/blobs/", Refusal(400, message="Bad digest"), ["400: Bad digest. Push again to resume."]),
    ],
)
def test_a_failed_upload_gives_the_servers_reason_and_resumes(hub, cli, tmp_path, part, refusal, said):
    hub.refusals[part] = refusal
    result = cli("push", write_numbers(tmp_path, range(5)), "lab/numbers")
    assert result.code == 1 and all(words in result.err for words in said), result.err
    hub.refusals.clear()
    assert cli("push", tmp_path, "lab/numbers").code == 0 and rows("lab/numbers") == [0, 1, 2, 3, 4]


def test_a_large_file_that_the_hub_declines_gives_the_reason(hub, tmp_path):
    hub.largest_file = 10
    with pytest.raises(LilymixError, match="over the size limit"):
        push_folder(write_numbers(tmp_path, range(5)), "lab/numbers")


@pytest.mark.parametrize("part", ["lab/", "/resolve/"], ids=["everything", "files"])
@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        (Refusal(403, "GatedRepo", "You are not on the list"), "403: You are not on the list. The repository is gated"),
        (Refusal(401, "GatedRepo"), "gated: ask for access"),
        (Refusal(403, message="No read scope"), "403: No read scope. Your token, or a proxy"),
    ],
)
def test_a_refused_download_gives_the_servers_reason(hub, tmp_path, part, refusal, said):
    push_folder(write_numbers(tmp_path / "numbers", range(5)), "lab/numbers")
    push_folder(save_tiny_lily(tmp_path / "lily"), "lab/lily")
    hub.refusals[part] = refusal
    with pytest.raises(LilymixError, match=f"lab/numbers.*{said}"):
        open_dataset("lab/numbers")
    with pytest.raises(LilymixError, match=f"lab/lily.*{said}"):
        load_pretrained(LilyModel, "lab/lily")


def test_a_refused_encoder_gives_the_servers_reason(hub):
    hub.refusals["timm/"] = Refusal(403, "GatedRepo", "You are not on the list")
    with pytest.raises(LilymixError, match="403: You are not on the list"):
        locate_encoder(DEFAULT_ENCODER)


def test_a_shard_that_was_replaced_on_the_hub_is_refused(hub, tmp_path):
    push_folder(write_numbers(tmp_path, range(5)), "lab/numbers")
    files = hub.files("lab/numbers", "dataset")
    (shard,) = (name for name in files if name.endswith(".parquet"))
    files[shard] = files[shard][::-1]
    with pytest.raises(LilymixError, match=f"{shard}.*lilymix adopt lab/numbers .*--force-download"):
        open_dataset("lab/numbers")


def test_the_loopback_hub_replaces_a_client_that_transformers_made_earlier(request):
    from transformers.utils.hub import hf_api

    hf_api()
    url = request.getfixturevalue("hub").url
    assert hf_api().endpoint == url
