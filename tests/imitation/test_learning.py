import json
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from transformers import AutoModel

from lilymix.errors import LilymixError
from lilymix.imitation import learning
from lilymix.imitation.learning_config import LearnConfig
from lilymix.mixing.mixture_trainer import MixtureTrainer
from lilymix.mixing.weights import MixtureWeights
from lilymix.policy_data.steps import RobotSteps
from tests.support.folders import contents
from tests.support.operators import QUICK, as_episodes, follow_dot, learn, pick_and_place, steer
from tests.support.robots import built_dataset, make_episodes

FLAGS = [word for name, value in QUICK.items() for word in (f"--{name}", value)]


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    domains = {
        "careful": steer(24, 0.1, seed=0),
        "absolute": steer(24, 0.1, seed=1, absolute=True),
        "sloppy": steer(24, 1.2, seed=2),
        "random": steer(24, None, seed=3),
        "tiny": steer(2, 0.1, seed=4, steps=8, task="another"),
    }
    return built_dataset(tmp_path_factory.mktemp("operators"), domains)


@pytest.fixture(scope="module")
def mix(operators, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    learn(operators, folder, save_steps=30)
    return folder


@pytest.fixture(scope="module")
def mixture(mix):
    return MixtureWeights.from_pretrained(mix)


@pytest.fixture(scope="module")
def cameras(tmp_path_factory):
    domains = {"watched": follow_dot(24, seed=0), "blind": steer(24, 0.1, seed=1)}
    return built_dataset(tmp_path_factory.mktemp("cameras"), domains)


def test_random_gets_nothing_sloppy_little_and_a_tiny_domain_keeps_its_share(mixture):
    weights, about = mixture.weights, mixture.domains
    assert weights["random"] == 0 < weights["sloppy"] < 0.05
    assert weights["tiny"] == pytest.approx(2 * about["tiny"]["prior"], rel=0.05)
    assert "no better than a blind guess" in about["random"]["reason"]
    assert about["sloppy"]["reason"].startswith("Down from 24.9%")
    assert about["careful"]["size"] == about["absolute"]["size"] < about["careful"]["all_steps"] == 960


def test_absolute_targets_and_deltas_get_about_the_same_weight(mixture):
    assert [mixture.domains[name]["delta_dimensions"] for name in ("careful", "absolute")] == [0, 2]
    assert mixture.weights["absolute"] == pytest.approx(mixture.weights["careful"], abs=0.06)


def test_the_saved_reference_acts_in_each_domains_own_units(mix):
    policy = AutoModel.from_pretrained(mix / "reference")
    state = torch.tensor([[[1.0, -0.1], [1.0, 0.0]]])
    assert policy.predict(state, domain="careful")[0].tolist() == pytest.approx([0, 0.1], abs=0.03)
    assert policy.predict(state, domain="absolute")[0].tolist() == pytest.approx([1, 0.1], abs=0.03)


def test_the_report_explains_every_domain_and_needs_no_other_file(mix, mixture):
    class Page(HTMLParser):
        text, sources = "", ()

        def handle_data(self, data):
            self.text += data

        def handle_starttag(self, tag, attributes):
            self.sources += tuple(value[:14] for name, value in attributes if name in ("src", "href"))

    page = Page()
    page.feed((mix / "report.html").read_text("utf-8"))
    assert all(about["reason"] in page.text for about in mixture.domains.values())
    assert all(step in page.text for step in ("1. Recorded", "2. Kept", "3. Without junk", "4. Learned"))
    assert page.sources == ("data:image/png",) * 2


@pytest.mark.parametrize("phase", ["MixtureTrainer", "GroupDROTrainer"])
def test_an_interrupted_run_resumes_to_the_same_files(operators, mix, tmp_path, monkeypatch, phase):
    training_step, taken = MixtureTrainer.training_step, []

    def interrupted_once(trainer, *args):
        taken.append((type(trainer).__name__, trainer.state.global_step))
        if taken[-1] == (phase, 35) and taken.count(taken[-1]) == 1:
            raise KeyboardInterrupt
        return training_step(trainer, *args)

    monkeypatch.setattr(MixtureTrainer, "training_step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        learn(operators, tmp_path, save_steps=30)
    assert not (tmp_path / "weights.json").exists()
    before = len(taken)
    learn(operators, tmp_path, save_steps=30)

    assert taken[before] == (phase, 30)
    for name in ("weights.json", "reference/model.safetensors"):
        assert (tmp_path / name).read_bytes() == (mix / name).read_bytes()


def test_caps_that_the_result_cannot_meet_cost_no_second_training(operators, tmp_path, monkeypatch):
    with pytest.raises(LilymixError, match=r"Nothing goes to random\. .* only 88\.0%"):
        learn(operators, tmp_path, cap=["0.22"])
    monkeypatch.setattr(MixtureTrainer, "training_step", lambda *args: pytest.fail("it trained again"))
    weights = learn(operators, tmp_path, cap=["0.4"]).weights
    assert max(weights.values()) == pytest.approx(0.4) and weights["random"] == 0


def test_a_finished_run_is_read_back(operators, mix, mixture):
    before = contents(mix)
    assert learn(operators, mix, save_steps=30) == mixture
    assert contents(mix) == before


@pytest.mark.slow
def test_a_live_reference_gives_the_weights_of_stored_losses(operators, mixture, tmp_path):
    assert learn(operators, tmp_path, live_reference=True).weights == pytest.approx(mixture.weights, abs=1e-4)


def test_the_paper_method_is_gentle_with_junk_and_trains_the_proxy_as_long_as_its_reference(operators, tmp_path):
    mixture = learn(operators, tmp_path, method="paper")
    config = json.loads((tmp_path / "reference/config.json").read_text())
    assert mixture.weights["random"] > 0.1
    assert {about["reference_step"] for about in mixture.domains.values()} == {mixture.history["steps"][-1]}
    assert (config["head"], config["domain_embedding"], config["action_origins"]) == ("free", False, None)


def test_the_command_takes_seeds_a_prior_floors_and_caps(operators, tmp_path, cli):
    prior = tmp_path / "prior.yaml"
    prior.write_text("weights: {careful: 70, absolute: 10, sloppy: 10, random: 10, tiny: 0}")
    options = ["--seeds", 2, "--prior", prior, "--floor", "random=2%", "--cap", "careful=0.6"]

    result = cli("mix", "learn", operators.stored.path, "--output_dir", tmp_path / "mix", *FLAGS, *options)

    mixture = MixtureWeights.from_pretrained(tmp_path / "mix")
    first, second = mixture.domains["absolute"]["seed_weights"]
    assert result.code == 0 and "over 2 seeds" in result.out and "report.html" in result.out
    assert [mixture.weights[name] for name in ("careful", "random", "tiny")] == pytest.approx([0.6, 0.02, 0])
    assert first != second and mixture.weights["absolute"] == pytest.approx((first + second) / 2)
    assert str(tmp_path) not in (tmp_path / "mix/weights.json").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--floor", "carefull=0.1"], "Did you mean 'careful'"),
        (["--floor", "5"], "such as 0.05 or 5%"),
        (["--floor", "0.3"], "more than the whole"),
        (["--cap", "0.1"], "add up to only 50.0%"),
        (["--prior", "missing.json"], "missing.json does not exist"),
        (["--no_state"], "would see nothing"),
        (["--seeds", "0"], "at least 1"),
        (["--eval_on_start"], "chooses checkpoints by itself"),
        (["--save_strategy", "best"], "chooses checkpoints by itself"),
        (["--gradient_checkpointing"], "cannot recompute its activations"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(operators, tmp_path, cli, options, message):
    result = cli("mix", "learn", operators.stored.path, "--output_dir", tmp_path / "mix", *options)
    assert result.code != 0 and message in result.err
    assert not (tmp_path / "mix").exists()


@pytest.mark.parametrize("name", ["", "weights.json"])
def test_a_run_does_not_replace_its_own_prior(operators, mix, name):
    before = contents(mix)
    with pytest.raises(LilymixError, match="also an input"):
        learn(operators, mix, prior=str(mix / name))
    assert contents(mix) == before


def test_a_published_prior_serves_a_part_of_its_datasets(tmp_path):
    robots = built_dataset(tmp_path, {"toto": steer(3, 0.1, seed=0), "kuka": steer(3, 0.1, seed=1)})
    about = learn(robots, tmp_path / "mix", prior="rtx-remix", max_steps=2).domains
    assert about["toto"]["prior"] == pytest.approx(19.30 / (19.30 + 12.07), abs=1e-3)


def test_domains_that_name_no_task_are_not_taken_to_share_one(tmp_path):
    dataset = built_dataset(tmp_path, {name: steer(2, 0.1, seed=0, task=name.strip("x")) for name in ("x", "Lift")})
    assert [learning._tasks(dataset, name) for name in ("x", "Lift")] == [set(), {"lift"}]


def test_a_target_task_gets_the_domains_that_act_as_it_does(tmp_path):
    def clockwise(episodes):
        return [e | {"action": e["action"] * [1, -1], "state": e["state"] * [1, -1]} for e in episodes]

    domains = {"a": steer(24, 0.1, seed=0), "b": steer(24, 0.1, seed=1), "other_way": clockwise(steer(48, 0.1, seed=2))}
    dataset = built_dataset(tmp_path, domains | {"other_robot": as_episodes(pick_and_place(12, steps=40))})
    target = built_dataset(tmp_path / "target", {"a": steer(6, 0.1, seed=3)})
    mixture = learn(dataset, tmp_path / "mix", target=str(target.stored.path))
    assert mixture.weights == pytest.approx({"a": 0.5, "b": 0.5, "other_way": 0, "other_robot": 0}, abs=0.05)
    assert "nats worse than the best domain" in (tmp_path / "mix/report.html").read_text()
    assert "of another robot" in mixture.domains["other_robot"]["reason"]


def test_a_target_of_a_robot_that_no_domain_has_is_refused(operators, tmp_path):
    target = built_dataset(tmp_path, {"wide": make_episodes([5] * 3, action_width=11)})
    with pytest.raises(LilymixError, match="has 11 action and"):
        learn(operators, tmp_path / "mix", target=str(target.stored.path))


def test_sources_of_one_robot_share_statistics_and_are_peers_without_a_task(tmp_path):
    domains = {"careful": steer(24, 0.1, seed=0, task=""), "sloppy": steer(24, 1.2, seed=2, task="")}
    apart, together = (built_dataset(tmp_path / str(bool(robot)), domains, robot=robot) for robot in (None, ["arm"]))
    actions = np.concatenate([together.arrays(name)[0] for name in domains])
    for domain in together.domains.values():
        np.testing.assert_allclose(domain.action_statistics.std, actions.std(0), rtol=1e-5)
    assert apart.domains["careful"].action_statistics.std[0] < 0.8 * actions.std(0)[0]
    assert learn(together, tmp_path / "mix").domains["sloppy"]["finding"] == "weak_signal"
    with pytest.raises(LilymixError, match="cannot both be of the robot arm"):
        built_dataset(tmp_path / "other", domains | {"wide": as_episodes(pick_and_place(2))}, robot=["arm"])


def test_without_signal_no_weights_are_written(tmp_path):
    dataset = built_dataset(tmp_path, {"a": steer(24, None, seed=0), "b": steer(24, None, seed=1)})
    with pytest.raises(LilymixError, match=r"No domain of .* has signal"):
        learn(dataset, tmp_path / "mix")
    assert not list(tmp_path.glob("mix/[!.]*"))


def test_junk_is_found_in_a_domain_of_few_episodes(tmp_path):
    dataset = built_dataset(tmp_path, {"good": steer(24, 0.1, seed=0), "junk": steer(8, None, seed=1, steps=150)})
    mixture = learn(dataset, tmp_path / "mix", episodes="all")  # the audit would drop these long walks
    assert (mixture.weights["junk"], mixture.domains["junk"]["held_out_episodes"]) == (0, 2)


def test_a_camera_that_was_left_out_is_no_evidence(cameras, tmp_path):
    mixture = learn(cameras, tmp_path, images=False)
    assert mixture.domains["watched"]["finding"] == "not_judged"
    assert mixture.weights["watched"] > 0.35


@pytest.mark.parametrize("camera", [{"backbone": "small"}, pytest.param({}, marks=pytest.mark.slow, id="pretrained")])
def test_a_camera_reveals_signal_and_is_saved_with_the_reference(cameras, tmp_path, camera):
    mixture = learn(cameras, tmp_path, image_size=32, per_device_train_batch_size=32, **camera)
    assert mixture.domains["watched"]["signal"] > 2

    policy = AutoModel.from_pretrained(tmp_path / "reference")
    batch = RobotSteps(
        cameras, domains=["watched"], history=2, image_size=32, scratch=tmp_path / "frames", goal=True
    ).__getitems__(np.arange(40))
    predicted = policy.predict(batch["state"], batch["pixel_values"], "watched")
    assert (predicted - batch["actions"][:, 0]).abs().mean() < 0.25


def test_an_unknown_backbone_is_named_and_nothing_is_written(cameras, tmp_path):
    with pytest.raises(LilymixError, match="Cannot use the backbone 'resnet19'"):
        learn(cameras, tmp_path / "mix", backbone="resnet19")
    assert not (tmp_path / "mix").exists()


def test_defaults_grow_with_the_data(operators, monkeypatch):
    small = LearnConfig().resolved(operators)
    monkeypatch.setattr(type(operators.domains["tiny"]), "size", lambda self, split="train": 2_000_000)
    large = LearnConfig().resolved(operators)
    assert (small.max_steps, small.hidden_size, small.backbone) == (400, 128, None)
    assert (large.max_steps, large.hidden_size) == (round(10_000_000 / 256), 256)


@pytest.mark.slow
def test_two_processes_learn_the_weights_of_one(operators, mixture, tmp_path, torchrun):
    flags = [*FLAGS, "--per_device_train_batch_size", 32]
    torchrun("-m", "lilymix", "mix", "learn", operators.stored.path, "--output_dir", tmp_path, *flags)
    assert MixtureWeights.from_pretrained(tmp_path).weights == pytest.approx(mixture.weights, abs=2e-3)


@pytest.mark.slow
def test_the_example_runs(operators, tmp_path, python):
    printed = python("examples/run_remix.py", "--dataset", operators.stored.path, "--output_dir", tmp_path, *FLAGS)
    assert MixtureWeights.from_pretrained(tmp_path).weights["random"] == 0
    assert "random: weight 0.0%, 0 of 1000 drawn steps" in printed
