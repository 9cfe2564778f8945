"""A regular expression as a graph, by Thompson's construction.

This is the one use of ``re._parser``. It is private, but nothing else parses exactly as ``re``
does. Each test of a character or a place goes back to the public ``re``, and whatever is not known
here raises ``InexpressibleError``.
"""

import re
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

MOST_NODES = 20_000
FINAL = 0

_CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_CATEGORIES |= {f"NOT_{name}": letter.upper() for name, letter in _CATEGORIES.items()}
_ANCHORS = {"BEGINNING": "^", "BEGINNING_STRING": r"\A", "END": "$", "END_STRING": r"\Z"}
_ANCHORS |= {"BOUNDARY": r"\b", "NON_BOUNDARY": r"\B"}
_CHARACTER_FLAGS = re.IGNORECASE | re.ASCII | re.DOTALL | re.MULTILINE


class InexpressibleError(Exception):
    """The pattern needs more than this automaton can do, such as a backreference."""


class Node(NamedTuple):
    """A step that reads a character, tests a place, or does neither and only forks."""

    targets: list[int]
    reads: str | re.Pattern[str] | None = None  # a character itself, or a class
    tests: re.Pattern[str] | None = None  # matched between the characters before and after
    is_dollar: bool = False  # true before a newline only if that ends the text


class Nfa:
    """The nodes are built from the pattern's end, so a lower one is nearer ``FINAL``."""

    def __init__(self, regex: re.Pattern[str]) -> None:
        self.nodes = [Node([])]
        self.neighbours: dict[re.Pattern[str], None] = {}  # the classes that places are tested for
        # Before each optional copy of a repeat, as in .{0,40}. An earlier does all a later can.
        self.repeats: dict[int, int] = {}
        self.words = [""]  # the runs of literal characters, each reversed
        tree = _parser.parse(regex.pattern, regex.flags)
        self.least_width: int = tree.getwidth()[0]
        self.start = self._sequence(tree, regex.flags, FINAL)

    def _add(self, node: Node) -> int:
        if len(self.nodes) == MOST_NODES:
            raise ValueError(
                f"the pattern has more than {MOST_NODES:,} parts once its repeats are written out; "
                "shorten it, or give a list of phrases to lm.Count"
            )
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _sequence(self, items: Any, flags: int, target: int) -> int:
        self.words.append("")
        for operation, argument in reversed(list(items)):
            if operation.name == "LITERAL":
                self.words[-1] += chr(argument)
            target = self._item(operation.name, argument, flags, target)
            if operation.name != "LITERAL":
                self.words.append("")
        return target

    def _item(self, name: str, argument: Any, flags: int, target: int) -> int:
        if name == "SUBPATTERN":
            _, added, removed, items = argument
            removed |= re.ASCII if added & re.UNICODE else 0
            return self._sequence(items, (flags | added) & ~removed, target)
        if name == "BRANCH":
            return self._add(Node([self._sequence(items, flags, target) for items in argument[1]]))
        if name in {"MAX_REPEAT", "MIN_REPEAT"}:
            least, most, items = argument
            return self._repeat(least, most, items, flags, target)
        if name in {"AT", "ASSERT", "ASSERT_NOT"}:
            source = self._place(name, argument, flags)
            is_dollar = source == "$" and not flags & re.MULTILINE
            return self._add(Node([target], tests=_compile(source, flags), is_dollar=is_dollar))
        if name == "LITERAL" and not flags & re.IGNORECASE:
            return self._add(Node([target], reads=chr(argument)))
        return self._add(Node([target], reads=_compile(_class(name, argument), flags)))

    def _repeat(self, least: int, most: int, items: Any, flags: int, target: int) -> int:
        first = target
        if most == _parser.MAXREPEAT:
            first = self._add(Node([target]))
            self.nodes[first].targets.append(self._sequence(items, flags, first))
        else:
            for _ in range(most - least):
                later, first = first, self._add(Node([target, self._sequence(items, flags, first)]))
                self.repeats[first] = first if later == target else self.repeats[later]
        for _ in range(least):
            first = self._sequence(items, flags, first) if items else self._add(Node([first]))
        return first

    def _place(self, name: str, argument: Any, flags: int) -> str:
        if name == "AT":
            self.neighbours |= dict.fromkeys(_compile(kind, flags) for kind in (r"\w", r"\n"))
            return _ANCHORS[argument.name.removeprefix("AT_")]
        direction, items = argument
        if len(items) != 1:
            raise InexpressibleError("it looks around by more than one character")
        source = _class(items[0][0].name, items[0][1])
        self.neighbours[_compile(source, flags)] = None
        return f"(?{'<' * (direction < 0)}{'=' if name == 'ASSERT' else '!'}{source})"


def _class(name: str, argument: Any) -> str:
    """The source of an item that matches one character."""
    match name:
        case "ANY":
            return "."
        case "LITERAL":
            return f"\\U{argument:08x}"
        case "NOT_LITERAL":
            return f"[^{_class('LITERAL', argument)}]"
        case "IN":
            return f"[{''.join(_class(part.name, value) for part, value in argument)}]"
        case "NEGATE":
            return "^"
        case "RANGE":
            return "-".join(_class("LITERAL", end) for end in argument)
        case "CATEGORY":
            return "\\" + _CATEGORIES[argument.name.removeprefix("CATEGORY_")]
    raise InexpressibleError(f"it holds {name}")


def _compile(source: str, flags: int) -> re.Pattern[str]:
    return re.compile(source, flags & _CHARACTER_FLAGS)
