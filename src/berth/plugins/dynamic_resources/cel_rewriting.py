"""Respells the calls that the CEL library cannot be given as they are.

It cannot add overloads to its own functions, take an optional, a time or an unsigned number from Python, or
build a map in an unchecked comprehension.
"""

import re

_TOKEN = re.compile(
    r"""
      (?P<comment>//[^\n]*)
    | [bB]?[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')
    | [bB]?(?:"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    | `[^`]*`
    | \w+
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
#: By the method's name and its number of arguments.
_SPELLINGS = {
    ("indexOf", 1): "firstPosition({0})",
    ("lastIndexOf", 1): "lastPosition({0})",
    ("min", 0): "sort().first().value()",
    ("max", 0): "sort().last().value()",
    ("sum", 0): "map(n, [n, type(n) == uint]).total().map(sum, "
    "has(sum.seconds) ? duration(sum.seconds) : sum.unsigned ? uint(sum.number) : sum.number)[0]",
    ("named", 1): "named({0}).?value",
    ("validate", 1): "validate({0}).?value",
    ("existsOne", 2): "exists_one({0},{1})",
    ("exists_one", 3): "existsOne({0},{1},{2})",
    ("transformMap", 3): "transformList({0},{1},{{{0}:({2})}}).merged()",
    ("transformMap", 4): "transformList({0},{1},{2},{{{0}:({3})}}).merged()",
    ("transformMapEntry", 3): "transformList({0},{1},{2}).merged()",
    ("transformMapEntry", 4): "transformList({0},{1},{2},{3}).merged()",
}
_NAMES = {name for name, _ in _SPELLINGS}


def rewritten(expression: str) -> str:
    """An expression whose brackets do not match comes back unchanged, for the compiler to refuse."""
    tokens = [token[0] for token in _TOKEN.finditer(expression) if not token["comment"]]
    if _NAMES.isdisjoint(tokens):
        return expression
    # For each open bracket, the pieces of each of its arguments so far.
    levels: list[list[list[str]]] = [[[]]]
    for token in tokens:
        if token in "([{":
            levels[-1][-1].append(token)
            levels.append([[]])
        elif token == "," and len(levels) > 1:
            levels[-1].append([])
        elif token not in ")]}":
            levels[-1][-1].append(token)
        elif len(levels) == 1:
            return expression
        else:
            arguments = ["".join(pieces).strip() for pieces in levels.pop()]
            _close(levels[-1][-1], arguments if arguments != [""] else [], token)
    return "".join(levels[0][0]) if len(levels) == 1 else expression


def _close(pieces: list[str], arguments: list[str], bracket: str) -> None:
    """`pieces` end with the opening bracket."""
    opening = pieces.pop()
    while pieces and pieces[-1].isspace():
        pieces.pop()
    name = pieces[-1] if pieces and opening + bracket == "()" else ""
    spelling = _SPELLINGS.get((name, len(arguments)))
    # An argument is copied only if it is a variable's name, so the text cannot grow without bound.
    if spelling and (spelling.count("{0}") < 2 or arguments[0].isidentifier()):
        pieces[-1] = spelling.format(*arguments)
    else:
        pieces.append(f"{opening}{','.join(arguments)}{bracket}")
