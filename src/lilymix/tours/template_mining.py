"""Mine instruction templates from R2R's instructions.

Blanking nouns and directions in place leaves words that were true of one path only ("the second door on the left").
So an instruction is read as a series of moves from a small grammar, and only their wording and joints are kept.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lilymix.errors import LilymixError
from lilymix.textfiles import read_json

_GO = "walk|go|head|continue|proceed|move|travel|step|keep going|keep walking|continue walking|make your way"
_STOP = "stop|wait|stand"
_SIDE = (
    r"(?:(?:a|an|another|the|to|your|slight|slightly|sharp|sharply|hard|quick|immediate|immediately|first|next) ){0,4}"
)

# What can stand between a verb of going and its noun: the slot that follows, and where on a path it can be said.
_START, _MIDDLE, _END = "start", "middle", "end"
_ANYWHERE, _ON_THE_WAY = (_START, _MIDDLE, _END), (_START, _MIDDLE)
_WAYS = {
    **dict.fromkeys(("into", "inside"), ("room", _ANYWHERE)),
    **dict.fromkeys(("through", "across", "all the way through", "all the way across"), ("room", _ON_THE_WAY)),
    **dict.fromkeys(("out of",), ("room", (_START,))),
    **dict.fromkeys(("away from",), ("landmark", (_START,))),
    **dict.fromkeys(("past", "by"), ("landmark", _ON_THE_WAY)),
    **dict.fromkeys(("towards", "toward"), ("landmark", _ON_THE_WAY)),
    **dict.fromkeys(("to", "over to", "all the way to"), ("landmark", _ANYWHERE)),
    **dict.fromkeys(("until you reach", "until you get to", "until you come to"), ("landmark", _ANYWHERE)),
    **dict.fromkeys(("until you enter", "until you are in"), ("room", _ANYWHERE)),
}
_VERBS = {
    **dict.fromkeys(("exit", "leave"), ("room", (_START,))),
    **dict.fromkeys(("enter",), ("room", _ANYWHERE)),
    **dict.fromkeys(("cross", "pass through"), ("room", _ON_THE_WAY)),
    **dict.fromkeys(("pass", "pass by"), ("landmark", _ON_THE_WAY)),
    **dict.fromkeys(("approach", "find"), ("landmark", _ANYWHERE)),
}
_GOALS = {
    **dict.fromkeys(("in", "inside", "just inside", "in the middle of", "once you enter", "when you enter"), "room"),
    **dict.fromkeys(("once you are in", "when you are in", "once inside", "after entering", "after you enter"), "room"),
    **dict.fromkeys(("at", "by", "near", "next to", "beside", "in front of", "close to", "facing"), "landmark"),
    **dict.fromkeys(("when you reach", "once you reach", "when you get to", "once you get to"), "landmark"),
}
# Common misspellings, and words that fit only some nouns ("down the hall", "on the rug").
_SAME_WAY = {
    "passed": "past", "pass": "past", "around": "past", "though": "through", "thru": "through", "down": "through",
    "up": "through", "along": "through", "all the way down": "all the way through", "in to": "into", "in": "into",
    "onto": "into", "out": "out of", "up to": "over to", "out into": "into", "out to": "to",
}  # fmt: skip
_SAME_GOAL = {"on": "in", "inside of": "inside", "just inside of": "just inside", "right in front of": "in front of"}


def _any_of(*tables: dict) -> str:
    return "|".join(sorted((words for table in tables for words in table), key=len, reverse=True))


_THEN_WAY = rf" (?P<{{}}>{_any_of(_WAYS, _SAME_WAY)}) (?:the|a|an)\b(?! (?:left|right)\b(?! \w))"
_MOVE = re.compile(
    rf"\b(?:(?P<turn>(?:turn|veer|bear|take|make|hang|{_GO}) {_SIDE}(?:left|right|straight|forward)\b(?: turn| ahead)?)"
    rf"(?:{_THEN_WAY.format('turn_way')})?"
    rf"|(?P<go>{_GO}){_THEN_WAY.format('way')}"
    rf"|(?P<verb>{_any_of(_VERBS)}) the\b"
    rf"|(?P<stop>{_STOP})\b(?: (?P<goal>{_any_of(_GOALS, _SAME_GOAL)}) (?:the|a|an)\b|(?P<there> there| here))?)"
)
_CLAUSES_PER_SENTENCE = 4


@dataclass(frozen=True)
class _Move:
    joint: str  # what leads into it: " " (it continues a turn), ", ", " and ", ". " and the like
    words: str
    positions: tuple[str, ...] = ()  # where on a path it can name a place; none for a turn or a bare "stop"
    stops: bool = False


def mine_r2r_file(path: str | Path) -> list[str]:
    """Give the distinct templates of an R2R annotation file, in any of its published forms, sorted."""
    records = read_json(path)
    texts = []
    for number, record in enumerate(records if isinstance(records, list) else [None], start=1):
        found = record.get("instructions", [record.get("instruction")]) if isinstance(record, dict) else None
        if not isinstance(found, list) or not all(isinstance(text, str) for text in found):
            raise LilymixError(
                f"{path} is not an R2R annotation file: record {number} has no `instructions` or `instruction`. "
                "Give a file such as R2R_train.json, or a text file with one template a line."
            )
        texts += found
    return sorted(set(filter(None, map(mine_template, texts))))


def mine_template(instruction: str) -> str | None:
    """Give an instruction's template, or None if it does not lead from one place to a goal."""
    moves = list(_moves(" ".join(instruction.lower().split())))
    start = next((index for index, move in enumerate(moves) if _START in move.positions), None)
    end = max((index for index, move in enumerate(moves) if move.positions), default=0)
    if start is None or end <= start or _END not in moves[end].positions:
        return None
    first = moves[start]
    clauses = [_Move("", f"go {first.words}" if first.joint == " " else first.words)]
    turn = None
    for index in range(start + 1, end + 1):
        move = moves[index]
        if move.words == "{turn}":
            turn = turn or move
        elif index == end or _MIDDLE in move.positions:
            # Every step from room to room has an action, whether or not the writer named it.
            clauses += [turn, move] if turn else [_Move(move.joint, "{turn}"), replace(move, joint=" and ")]
            turn = None
    if not moves[end].stops:
        clauses.append(next((move for move in moves[end:] if move.stops), _Move(" and ", "stop")))
    return _punctuate(clauses)


def _moves(text: str) -> Iterator[_Move]:
    position = 0
    for match in _MOVE.finditer(text):
        joint, position = _joint(text[position : match.start()]), match.end()
        if match["turn"]:
            yield _Move(joint, "{turn}")
        if said := match["turn_way"] or match["way"]:
            way = _SAME_WAY.get(said, said)
            slot, positions = _WAYS[way]
            if match["turn"] and (way == "by" or way.startswith("until")):
                yield _Move(" and ", f"walk {way} the {{{slot}}}", positions)
            elif match["turn"]:
                yield _Move(" ", f"{way} the {{{slot}}}", positions)
            else:
                yield _Move(joint, f"{match['go']} {way} the {{{slot}}}", positions)
        elif match["verb"]:
            slot, positions = _VERBS[match["verb"]]
            yield _Move(joint, f"{match['verb']} the {{{slot}}}", positions)
        elif match["goal"]:
            goal = _SAME_GOAL.get(match["goal"], match["goal"])
            verb = match["stop"] if goal.split()[0] not in ("once", "when", "after") else "stop"
            yield _Move(joint, f"{verb} {goal} the {{{_GOALS[goal]}}}", (_END,), stops=True)
        elif match["stop"]:
            yield _Move(
                joint, match["stop"] + (" there" if match["there"] or match["stop"] != "stop" else ""), stops=True
            )


def _joint(gap: str) -> str:
    """Name the joint that the text between two moves makes."""
    words = re.findall(r"\w+", gap)[-2:]
    if re.search(r"[.!?;]", gap):
        return {"then": ". Then ", "now": ". Now ", "next": ". Next, "}.get("".join(words[-1:]), ". ")
    if words == ["and", "then"]:
        return " and then "
    return {"then": ", then ", "and": " and "}.get("".join(words[-1:]), ", ")


def _punctuate(clauses: list[_Move]) -> str:
    """Join clauses into sentences of the form "A, B and C", with no comma splice and no chain of "and"."""
    sentences: list[list[_Move]] = []
    for clause in clauses:
        if clause.joint == " ":
            last = sentences[-1][-1]
            sentences[-1][-1] = replace(last, words=f"{last.words} {clause.words}")
        elif not sentences or clause.joint.startswith("."):
            sentences.append([replace(clause, joint=clause.joint.removeprefix(". "))])
        elif len(sentences[-1]) == _CLAUSES_PER_SENTENCE:
            sentences.append([replace(clause, joint="")])
        else:
            sentences[-1].append(clause)
    texts = []
    for sentence in sentences:
        text = sentence[0].joint + sentence[0].words
        for clause, following in zip(sentence[1:], [*sentence[2:], None], strict=False):
            joint = clause.joint
            if joint in (", ", " and "):
                joint = ", " if following and following.joint in (", ", " and ") else " and "
            text += joint + clause.words
        texts.append(f"{text[0].upper()}{text[1:]}.")
    return " ".join(texts)
