import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.tours.template_mining import mine_template
from lilymix.tours.templates import load_templates, room_count, template_error

GOOD = "Leave the {room}, {turn} and stop at the {landmark}."
PHRASES = (
    "exit the room|walk past the couch|turn left|take a sharp right|go straight|into the hall|enter the den|stop"
    "|wait there|wait by the sink|go down the stairs|until you reach the door"
    "|on the left|then|and|,|.|{turn}|out of the|the|by the rug"
)


def assert_well_formed(template):
    assert re.fullmatch(r"(([A-Z]|\{turn\})[a-z, {}]*\.( |$))+", template), template
    assert not re.search(r"  |\b(\w+) \1\b| ,|(?<!the )\{(room|landmark)\}", template), template
    assert re.search(r"stop|wait|stand|finish|stay|goal", template.rpartition("{turn}")[2].lower()), template


def test_a_saved_file_gives_the_same_templates_as_a_clean_one(tmp_path):
    (tmp_path / "clean.txt").write_text(GOOD)
    spaced = GOOD.replace(" ", " \xa0")
    (tmp_path / "saved.txt").write_bytes(f"\ufeff\r\n  {spaced} \r\n\r\n{GOOD}\r\n".encode())
    templates = load_templates(tmp_path / "saved.txt")
    assert templates == load_templates(tmp_path / "clean.txt")
    assert templates == [GOOD]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.txt", "\n", "holds no template"),
        ("t.txt", "Leave the {rom}, {turn} to the {room}.", "only slots"),
        ("t.txt", "Leave the {room.__class__}, {turn} to the {room}.", "only slots"),
        ("t.txt", "{turn}, leave the {room} and enter the {room}.", "start and end"),
        ("t.txt", "Leave the {room}, {turn} to the {room} on the left.", "'left' would be said"),
        ("t.txt", "{room}" + " {turn} {room}" * 7, "at most 7"),
        ("t.json", '{"instructions": []}', "not an R2R annotation file"),
        ("t.json", '[{"instructions": ["Stop."]}, {"instructions": "Stop."}]', "record 2"),
        ("t.json", '[{"instructions": ["Geh in die Küche."]}]', "No instruction"),
        ("t.json", "[{", "not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content, encoding="utf-8")
    with pytest.raises(LilymixError, match=f"(?s)(?=.*{name}).*{cause}"):
        load_templates(tmp_path / name)


@pytest.mark.parametrize(
    ("instruction", "template"),
    [
        ("Exit the bedroom and turn left. Wait by the second door on the right.",
         "Exit the {room} and {turn}. Wait by the {landmark}."),
        ("Turn around, walk passed the sofa, take a sharp right into the den, stop there",
         "Walk past the {landmark}, {turn} into the {room} and stop there."),
        ("Go down the hall. Enter the first bathroom.", "Go through the {room}. {turn}, enter the {room} and stop."),
        ("Leave the room, then turn left and then go straight until you reach the piano. Wait.",
         "Leave the {room}, then {turn} and walk until you reach the {landmark}. Wait there."),
        ("Go to the left and stop in the kitchen.", None),
        ("Exit the office and walk past the stairs.", None),
    ],
)  # fmt: skip
def test_mining_keeps_the_moves_and_drops_what_was_true_of_one_path(instruction, template):
    assert mine_template(instruction) == template


@given(st.lists(st.sampled_from(PHRASES.split("|")) | st.text(max_size=4), max_size=12))
def test_whatever_is_mined_is_a_valid_template(phrases):
    for text in (" ".join(phrases), " ".join(["Exit the room", *phrases, ". Stop in the hall."])):
        if template := mine_template(text):
            assert template_error(template) is None or room_count(template) > 7
            assert_well_formed(template)


def test_one_record_per_instruction_is_mined_like_one_per_path(tmp_path):
    texts = ["Exit the room, turn left and stop in the hall.", "Pass the bed. Go right and wait near the sink."]
    (tmp_path / "paths.json").write_text(json.dumps([{"instructions": texts}]))
    (tmp_path / "single.JSON").write_text(json.dumps([{"instruction": text} for text in texts[::-1]]), "utf-8-sig")
    templates = load_templates(tmp_path / "paths.json")
    assert templates == load_templates(tmp_path / "single.JSON")
    assert set(map(mine_template, texts)) <= set(templates)


@pytest.mark.slow
def test_the_r2r_training_file_gives_thousands(navigation_data):
    mined = set(load_templates(navigation_data / "r2r" / "R2R_train.json"))
    assert len(mined) > 5000
    for template in mined:
        assert_well_formed(template)
