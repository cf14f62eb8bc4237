"""Mine instruction templates from R2R's instructions.

Blanking nouns and directions in place leaves words that were true of one path only ("the second door on the left").
So an instruction is read as clauses of a small grammar, and only their wording and connectives are kept.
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

# What can stand between a verb of going and its noun: the slot that follows, and where on a path it can be found.
_START, _MIDDLE, _END = "start", "middle", "end"
_ANYWHERE, _ON_THE_WAY = (_START, _MIDDLE, _END), (_START, _MIDDLE)
_PREPOSITIONS = {
    **dict.fromkeys(("into", "inside"), ("room", _ANYWHERE)),
    **dict.fromkeys(("through", "across", "all the way through", "all the way across"), ("room", _ON_THE_WAY)),
    "out of": ("room", (_START,)),
    "away from": ("landmark", (_START,)),
    **dict.fromkeys(("past", "by"), ("landmark", _ON_THE_WAY)),
    **dict.fromkeys(("towards", "toward"), ("landmark", _ON_THE_WAY)),
    **dict.fromkeys(("to", "over to", "all the way to"), ("landmark", _ANYWHERE)),
    **dict.fromkeys(("until you reach", "until you get to", "until you come to"), ("landmark", _ANYWHERE)),
    **dict.fromkeys(("until you enter", "until you are in"), ("room", _ANYWHERE)),
}
_VERBS = {
    **dict.fromkeys(("exit", "leave"), ("room", (_START,))),
    "enter": ("room", _ANYWHERE),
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
_PREPOSITION_SYNONYMS = {
    "passed": "past", "pass": "past", "around": "past", "though": "through", "thru": "through", "down": "through",
    "up": "through", "along": "through", "all the way down": "all the way through", "in to": "into", "in": "into",
    "onto": "into", "out": "out of", "up to": "over to", "out into": "into", "out to": "to",
}  # fmt: skip
_GOAL_SYNONYMS = {
    "on": "in",
    "inside of": "inside",
    "just inside of": "just inside",
    "right in front of": "in front of",
}


def _any_of(*tables: dict) -> str:
    return "|".join(sorted((words for table in tables for words in table), key=len, reverse=True))


_PREPOSITION = rf" (?P<{{}}>{_any_of(_PREPOSITIONS, _PREPOSITION_SYNONYMS)}) (?:the|a|an)\b(?! (?:left|right)\b(?! \w))"
_CLAUSE = re.compile(
    rf"\b(?:(?P<turn>(?:turn|veer|bear|take|make|hang|{_GO}) {_SIDE}(?:left|right|straight|forward)\b(?: turn| ahead)?)"
    rf"(?:{_PREPOSITION.format('turn_way')})?"
    rf"|(?P<go>{_GO}){_PREPOSITION.format('way')}"
    rf"|(?P<verb>{_any_of(_VERBS)}) the\b"
    rf"|(?P<stop>{_STOP})\b(?: (?P<goal>{_any_of(_GOALS, _GOAL_SYNONYMS)}) (?:the|a|an)\b|(?P<there> there| here))?)"
)
_CLAUSES_PER_SENTENCE = 4


@dataclass(frozen=True)
class _Clause:
    connective: str  # what leads into it: " " (it continues a turn), ", ", " and ", ". " and the like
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
    parsed = list(_parse_clauses(" ".join(instruction.lower().split())))
    start = next((index for index, clause in enumerate(parsed) if _START in clause.positions), None)
    end = max((index for index, clause in enumerate(parsed) if clause.positions), default=0)
    if start is None or end <= start or _END not in parsed[end].positions:
        return None
    first = parsed[start]
    clauses = [_Clause("", f"go {first.words}" if first.connective == " " else first.words)]
    turn = None
    for index in range(start + 1, end + 1):
        clause = parsed[index]
        if clause.words == "{turn}":
            turn = turn or clause
        elif index == end or _MIDDLE in clause.positions:
            # Every step from room to room has an action, whether or not the writer named it.
            added = [_Clause(clause.connective, "{turn}"), replace(clause, connective=" and ")]
            clauses += [turn, clause] if turn else added
            turn = None
    if not parsed[end].stops:
        clauses.append(next((clause for clause in parsed[end:] if clause.stops), _Clause(" and ", "stop")))
    return _punctuate(clauses)


def _parse_clauses(text: str) -> Iterator[_Clause]:
    position = 0
    for match in _CLAUSE.finditer(text):
        connective, position = _connective(text[position : match.start()]), match.end()
        if match["turn"]:
            yield _Clause(connective, "{turn}")
        if found := match["turn_way"] or match["way"]:
            way = _PREPOSITION_SYNONYMS.get(found, found)
            slot, positions = _PREPOSITIONS[way]
            if match["turn"] and (way == "by" or way.startswith("until")):
                yield _Clause(" and ", f"walk {way} the {{{slot}}}", positions)
            elif match["turn"]:
                yield _Clause(" ", f"{way} the {{{slot}}}", positions)
            else:
                yield _Clause(connective, f"{match['go']} {way} the {{{slot}}}", positions)
        elif match["verb"]:
            slot, positions = _VERBS[match["verb"]]
            yield _Clause(connective, f"{match['verb']} the {{{slot}}}", positions)
        elif match["goal"]:
            goal = _GOAL_SYNONYMS.get(match["goal"], match["goal"])
            verb = match["stop"] if goal.split()[0] not in ("once", "when", "after") else "stop"
            yield _Clause(connective, f"{verb} {goal} the {{{_GOALS[goal]}}}", (_END,), stops=True)
        elif match["stop"]:
            there = " there" if match["there"] or match["stop"] != "stop" else ""
            yield _Clause(connective, match["stop"] + there, stops=True)


def _connective(gap: str) -> str:
    """Name the connective that the text between two clauses makes."""
    words = re.findall(r"\w+", gap)[-2:]
    if re.search(r"[.!?;]", gap):
        return {"then": ". Then ", "now": ". Now ", "next": ". Next, "}.get("".join(words[-1:]), ". ")
    if words == ["and", "then"]:
        return " and then "
    return {"then": ", then ", "and": " and "}.get("".join(words[-1:]), ", ")


def _punctuate(clauses: list[_Clause]) -> str:
    """Join clauses into sentences of the form "A, B and C", with no comma splice and no chain of "and"."""
    sentences: list[list[_Clause]] = []
    for clause in clauses:
        if clause.connective == " ":
            last = sentences[-1][-1]
            sentences[-1][-1] = replace(last, words=f"{last.words} {clause.words}")
        elif not sentences or clause.connective.startswith("."):
            sentences.append([replace(clause, connective=clause.connective.removeprefix(". "))])
        elif len(sentences[-1]) == _CLAUSES_PER_SENTENCE:
            sentences.append([replace(clause, connective="")])
        else:
            sentences[-1].append(clause)
    texts = []
    for sentence in sentences:
        text = sentence[0].connective + sentence[0].words
        for clause, following in zip(sentence[1:], [*sentence[2:], None], strict=False):
            connective = clause.connective
            if connective in (", ", " and "):
                connective = ", " if following and following.connective in (", ", " and ") else " and "
            text += connective + clause.words
        texts.append(f"{text[0].upper()}{text[1:]}.")
    return " ".join(texts)
