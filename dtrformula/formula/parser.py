"""R expressions to trees, with R's precedence."""

import re
from dataclasses import dataclass
from functools import lru_cache

from dtrformula import limits
from dtrformula.errors import DTRError
from dtrformula.formula.syntax import CONSTANTS, NAME, Node, pointed_error

_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    | (?P<name>(?:(?:base|stats|splines)::)?{NAME})
    | (?P<quoted>`(?:[^`\\]|\\.)+`)
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<unknown>\?(?:{NAME})?)
    | (?P<symbol>%[^%\s]*%|\*\*|<-|->|&&|\|\||//|::|[<>=!]=|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMPARISON = 5
_BINARY = {
    "~": 1, "|": 2, "&": 3,
    **dict.fromkeys(["<", ">", "<=", ">=", "==", "!="], _COMPARISON),
    "+": 6, "-": 6, "*": 7, "/": 7, "%in%": 8, "%%": 8, "%/%": 8, ":": 9, "^": 11,
}  # fmt: skip
_PREFIX = {"~": 1, "!": 4, "-": 10, "+": 10}
_REMEDIES = {
    "<-": "In R this assigns. To compare with a negative number, write '< -'.",
    "=": "To compare, write '=='.",
    "&&": "Write '&'.", "and": "Write '&'.", "||": "Write '|'.", "or": "Write '|'.",
    "in": "Write '%in%'.", "if": "Write ifelse(condition, yes, no).",
    "%": "Write '%%'.", "//": "Write '%/%'.",
    "[": "Indexing is not supported.", "$": "Name the column alone.",
    **dict.fromkeys("\"'`", "The quote is never closed."),
}  # fmt: skip
_GENERAL_REMEDY = (
    "Formulas are R expressions, not Python code; put odd column names in `backticks`."
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    position: int


@lru_cache(maxsize=1024)
def parse(source: str) -> Node:
    """The tree of one expression or formula.

    >>> parse("-x**2+1 > k%%2").text
    '-x^2 + 1 > k %% 2'
    """
    limits.enforce(len(source), limits.FORMULA_LENGTH, "characters", "Shorten the formula.")
    parser = _Parser(source)
    tree = parser.expression(0)
    parser.expect("")
    return tree


def _unquote(text: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, code)

    return re.sub(r"\\(u[0-9a-fA-F]{4}|.)", unescape, text[1:-1], flags=re.DOTALL)


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens = [
            _Token(str(match.lastgroup), "^" if match[0] == "**" else match[0], match.start())
            for match in _TOKEN.finditer(source)
            if match.lastgroup != "space"
        ] + [_Token("end", "", len(source))] * 2
        self.index = 0
        self.nesting = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.index]

    def take(self) -> _Token:
        self.index += 1
        return self.tokens[self.index - 1]

    def expect(self, text: str) -> None:
        if self.next.text != text:
            raise self.unexpected(self.next)
        self.take()

    def unexpected(self, token: _Token) -> DTRError:
        if token.kind == "end":
            problem = "The expression ends too soon: a term or a closing bracket is missing."
        else:
            problem = (
                f"Unexpected {token.text[:40]!r}. {_REMEDIES.get(token.text, _GENERAL_REMEDY)}"
            )
        return pointed_error(self.source, token.position, problem)

    def expression(self, floor: int) -> Node:
        """Read operators that bind more tightly than `floor`."""
        self.nesting += 1
        limits.enforce(self.nesting, limits.NESTING, "levels of nesting", "Simplify the formula.")
        left = self.operand()
        while (strength := _BINARY.get(self.next.text, 0)) > floor:
            token = self.take()
            right = self.expression(strength - 1 if token.text == "^" else strength)
            left = Node("operator", token.text, (left, right), position=token.position)
            if strength == _COMPARISON == _BINARY.get(self.next.text):
                problem = "Comparisons cannot be chained. Write 'a < x & x < b'."
                raise pointed_error(self.source, self.next.position, problem)
        self.nesting -= 1
        return left

    def operand(self) -> Node:
        token = self.take()
        text, position = token.text, token.position
        match token.kind:
            case "number":
                return Node("number", text.removesuffix("L"), position=position)
            case "text":
                return Node("text", _unquote(text), position=position)
            case "quoted":
                return Node("name", _unquote(text), position=position)
            case "unknown":
                return Node("unknown", text[1:], position=position)
            case "name" if self.next.text == "(":
                self.take()
                return self.call(text.rpartition("::")[2], ")", position)
            case "name" if text in CONSTANTS:
                return Node("constant", CONSTANTS[text], position=position)
            case "name":
                return Node("name", text, position=position)
        if text == "[":
            return self.call("c", "]", position)
        if text == "(":
            inner = self.expression(0)
            self.expect(")")
            return Node("operator", "(", (inner,), position=position)
        if text in _PREFIX:
            return Node("operator", text, (self.expression(_PREFIX[text]),), position=position)
        raise self.unexpected(token)

    def call(self, function: str, closer: str, position: int) -> Node:
        arguments: list[Node] = []
        keywords: dict[str, Node] = {}
        while self.next.text != closer:
            if arguments or keywords:
                self.expect(",")
            if self.next.kind == "name" and self.tokens[self.index + 1].text == "=":
                key = self.take()
                if key.text in keywords:
                    raise pointed_error(self.source, key.position, f"{key.text!r} is given twice.")
                self.take()
                keywords[key.text] = self.expression(0)
            else:
                arguments.append(self.expression(0))
        self.take()
        if function == "Q" and [node.kind for node in arguments] == ["text"] and not keywords:
            return Node("name", arguments[0].value, position=position)
        return Node("call", function, tuple(arguments), tuple(keywords.items()), position)
