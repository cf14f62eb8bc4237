import ast
import re
import runpy

import pytest
import yaml

from lilymix.hub.cards import RunRecord, render_card, retarget_card
from tests.support.probe import python_snippets
from tests.support.processes import ROOT

HOSTILE = 'x"); print(1) #\n```\n<script>alert(1)</script> | ![a](http://example.com/a) *b*\n---\n# Heading'


def test_the_general_cards_are_current():
    cards = runpy.run_path(str(ROOT / "model_cards" / "render.py"))["general_cards"]()
    assert set(cards) == set((ROOT / "model_cards").glob("*.md"))
    for path, card in cards.items():
        assert path.read_text(encoding="utf-8") == card, "run `make cards`"


def test_users_text_stays_text_in_prose_tables_code_and_header():
    run = RunRecord(data={HOSTILE: [HOSTILE]}, notes=[HOSTILE])
    card = render_card("lily", HOSTILE, run)
    header, body = re.fullmatch(r"(?s)---\n(.*?)\n---\n(.*)", card).groups()
    assert yaml.safe_load(header)["lilymix"]["source"] == HOSTILE
    (snippet,) = python_snippets(body)
    assert HOSTILE in [node.value for node in ast.walk(ast.parse(snippet)) if isinstance(node, ast.Constant)]
    prose = body.replace(snippet, "")
    assert not re.search(r"<script|(?<!\\)\[a|(?<!\\)\*b|http://example|^# Heading", prose, re.MULTILINE)
    (row,) = (line for line in prose.splitlines() if line.startswith("| x"))
    assert len(re.findall(r"(?<!\\)\|", row)) == 3


@pytest.mark.parametrize(
    ("given", "stored"),
    [("/home/me/robots", "robots"), ("a=/home/me/b", "a=b"), ("~/x/y", "y"), ("you/lily@v1", "you/lily@v1")],
)
def test_a_record_keeps_no_local_path(given, stored):
    assert RunRecord(settings={"dataset": [given]}).public()["settings"] == {"dataset": [stored]}


def test_a_record_keeps_no_relative_path(tmp_path, monkeypatch):
    (tmp_path / "clients/acme").mkdir(parents=True)
    (tmp_path / "lr=1/w").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert RunRecord(settings={"weights": "lr=1/w"}).public()["settings"] == {"weights": "w"}
    given = ["clients/acme", "a=./clients/acme/", "clients/hub-model", "long/" + "text " * 2000]
    assert RunRecord(settings={"from": given}).public()["settings"] == {"from": ["acme", "a=acme", *given[2:]]}


def test_a_card_is_retargeted_only_in_its_code():
    card = retarget_card(render_card("lily", "lily", RunRecord(notes=['("lily")'])), "lily", "you/lily")
    assert 'from_pretrained("you/lily"' in card and 'from_pretrained("lily"' not in card and '- ("lily")' in card
