"""Refuses arithmetic on a bare letter, as in `shaped<float, 'n' / 2>`, where `axis<'n'> / 2` is meant.

To the compiler that is `shaped<float, 55>`, so only the text can show it. Letters are followed through
macros, constants and templates. Scopes and conditions are not, so a word counts only if all its definitions
agree.
"""

import enum
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cuda_mdspan._compile.includes import Stamps, own_text
from cuda_mdspan._compile.macros import macros
from cuda_mdspan._compile.options import Options
from cuda_mdspan._model.errors import CompileError

NOT_CODE = re.compile(
    r"""(\b\d[\w']*|'(?:\\.|[^'\\\n])+')|//.*|/\*(?s:.*?)\*/|R"(\w*)\((?s:.*?)\)\2"|"(?:\\.|[^"\\\n])*\""""
    r"|^[ \t]*#[ \t]*if[ \t]+0\b(?s:.*?)^[ \t]*#[ \t]*e(?:ndif|lse|lif)",
    re.MULTILINE,
)
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(?:define[ \t]+(\w+)(\([^)]*\))?)?(.*)")
# Qualifiers and ellipses are dropped.
_TOKEN = re.compile(r"\w*(?:::|\.(?!\.))|\.+|('(?:\\.|[^'])+'|\d[\w']*|\w+|[<>=!]=|<<|->|\S)")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_LETTER, _INTEGER = r"'[A-Za-z_]'", r"int|long|short|unsigned|u?int\w+_t|size_t"
_SHAPED = ("shaped", "c_shaped")
_DEEPEST = 64


class _Kind(enum.IntEnum):
    OTHER = 0
    NAME = 1
    NUMBER = 2  # made of a name


class _Node(NamedTuple):
    """A word, a bracket with what it holds, or both."""

    word: str
    bracket: str = ""
    inner: Sequence["_Node"] = ()

    def __str__(self) -> str:
        inner = " ".join(map(str, self.inner)).replace(" ,", ",")
        return f"{self.word}{self.bracket}{inner}{_CLOSERS.get(self.bracket, '')}"


class _Definition(NamedTuple):
    """Defines a macro, a constant or a template. Each parameter is its type's words, and then its name."""

    body: Sequence[_Node]
    parameters: Sequence[Sequence[str]] = ()
    type: Sequence[str] = ()


_Bound = dict[str, _Kind]


def require_plain_axes(text: str, options: Options, stamps: Stamps, kernels: Sequence[str]) -> None:
    """Checks a source, its headers among `stamps`, its macros, and the instantiations among `kernels`."""
    text = "\n;\n".join([text, *(kernel for kernel in kernels if "'" in kernel)])
    given = "".join(f"#define {macro.name}{macro.definition}\n" for macro in macros(options) if macro.name)
    _check(own_text(text, stamps), given)


@functools.lru_cache(maxsize=8)
def _check(text: str, given: str) -> None:
    if "shaped" in text + given:
        code = NOT_CODE.sub(lambda found: found[1] or " ", re.sub(r"\\\r?\n", "", text))
        program = _Program(code, given)
        program.kind_of(program.declare(_parse(_DIRECTIVE.sub("", code))), {}, 0)


def _parse(code: str) -> list[_Node]:
    """Nest tokens by their brackets. A `<` after a word is one, unless its statement or group ends first."""
    stack: list[tuple[str, str, list[_Node]]] = [("", "", [])]
    for token in [*filter(None, _TOKEN.findall(code)), ";"]:
        while stack[-1][1] == "<" and token in ";)]}":
            word, _, inner = stack.pop()
            stack[-1][2].extend([_Node(word), _Node("<"), *inner])
        nodes = stack[-1][2]
        follows_word = nodes and not nodes[-1].bracket and nodes[-1].word.isidentifier()
        if token in _CLOSERS and (token != "<" or follows_word):
            stack.append((nodes.pop().word if follows_word else "", token, []))
        elif token == _CLOSERS.get(stack[-1][1]):
            stack[-2][2].append(_Node(*stack.pop()))
        else:
            nodes.append(_Node(token))
    return [node for _, _, nodes in stack for node in nodes]  # Conditions may leave brackets open.


def _split(nodes: Iterable[_Node], separators: str = ",") -> Iterator[list[_Node]]:
    part: list[_Node] = []
    for node in nodes:
        if node.word and node.word in separators:
            yield [*part, node] if node.word == "?" else part
            part = []
        else:
            part.append(node)
    yield part


def _converted(kind: _Kind, type: Sequence[str]) -> _Kind:
    if not kind or {"class", "typename"} & {*type}:
        return _Kind.OTHER
    if any(re.fullmatch(_INTEGER, word) for word in type):
        return _Kind.NUMBER
    return _Kind.NAME if "char" in type else kind


class _Program:
    def __init__(self, code: str, given: str) -> None:
        self._definitions: dict[str, list[_Definition]] = defaultdict(list)
        self._kinds: dict[object, _Kind] = {}
        # A function that is declared to take a letter is given one on purpose.
        self._take_letters = {"sizeof", *re.findall(r"(\w+)\s*\([^()]*\bchar\s+\w+[,)]", code)}
        chosen = {name: rest for name, *rest in _DIRECTIVE.findall(given)}
        for name, *rest in _DIRECTIVE.findall(given + code):
            parameters, body = chosen.get(name, rest)
            names = [[each] for each in re.findall(r"\w+", re.sub(r"\B\.\.\.", "__VA_ARGS__", parameters))]
            self._definitions[name].append(_Definition(_parse(body), names))
        self._definitions.pop("", None)

    def declare(self, nodes: Sequence[_Node], depth: int = 0) -> list[_Node]:
        """Notes the constants and templates. A template is replaced by a use of its name, such as `half<`."""
        result, type, rest = list[_Node](), list[str](), iter(enumerate(nodes if depth < _DEEPEST else ()))
        for at, node in rest:
            if node.word == "template" and node.bracket:
                body = []
                for _, each in rest:
                    body.append(each)
                    if each.word == ";" or each.bracket == "{":
                        break
                node = self._declare_template(node.inner, self.declare(body, depth + 1))
            elif node.word == "=" and result:
                value = next(_split(map(nodes.__getitem__, range(at + 1, len(nodes))), ",;"))
                self._definitions[result[-1].word].append(_Definition(value, type=type))
            elif node.bracket == "{" and {"constexpr", "const"} & {*type} and node.word:
                self._definitions[node.word].append(_Definition(node.inner, type=type))
            elif node.bracket == "{":
                node = node._replace(inner=self.declare(node.inner, depth + 1))
            if node.word.endswith((";", "<")) or node.bracket == "{":
                type = []
            elif "=" not in type[-1:]:
                type.append(node.word)
            result.append(node)
        return result

    def _declare_template(self, header: Sequence[_Node], body: list[_Node]) -> _Node:
        parameters = [[node.word for node in next(_split(each, "="))] for each in _split(header) if each]
        heads = (
            node.word
            for node, following in itertools.pairwise([*body, _Node("")])
            if (node.bracket in ("(", "{") or following.word in ("=", ":")) and node.word[:2] != "__"
        )
        self._definitions[name := f"{next(heads, '')}<"].append(_Definition(body, parameters))
        return _Node(name)

    def kind_of(self, nodes: Sequence[_Node], bound: _Bound, depth: int) -> _Kind:
        """Return the kind of an expression, or the highest in a list, and check each `shaped` in it."""
        highest = _Kind.OTHER
        for part in _split(nodes if depth < _DEEPEST else (), ",;:?="):
            kind = max((self._kind_of_node(node, bound, depth + 1) for node in part), default=_Kind.OTHER)
            if kind and not {"?", "==", "!="} & {node.word for node in part}:
                is_cast = len(part) == 2 and [node.word for node in part[0].inner] == ["char"]
                highest = max(highest, _Kind.NAME if is_cast else _Kind.NUMBER if part[1:] else kind)
        return highest

    def _kind_of_node(self, node: _Node, bound: _Bound, depth: int) -> _Kind:
        if not node.bracket:
            if re.fullmatch(_LETTER, node.word):
                return _Kind.NAME
            return bound[node.word] if node.word in bound else self._use(node.word, [], bound, depth)
        kinds = [self.kind_of(each, bound, depth) for each in _split(node.inner)]
        known = self._definitions.get(node.word, [])[:1]  # A macro would come first.
        if node.bracket == "<":
            words = [
                node.word,
                *(each.word for macro in known for each in macro.body[:1] if not each.bracket),
            ]
            if _Kind.NUMBER in kinds[1:] and {*words} & {*_SHAPED}:
                raise CompileError(
                    f"{node} computes with an extent's name, or converts one to a number. C++ takes the "
                    "letter's code for it, so that 'n' / 2 is always 55.\nWrite each name in an expression "
                    "as cuda_mdspan::axis<'n'>, as in shaped<float, axis<'n'> / 2>."
                )
            return self._use(f"{node.word}<", kinds, {}, depth) if any(kinds) else _Kind.OTHER
        if any(each.parameters for each in known):
            return self._use(node.word, kinds, bound, depth)
        if node.word in self._take_letters:
            return _Kind.OTHER
        return _converted(max(kinds), [node.word if node.word in ("", "char") else "int"])

    def _use(self, word: str, arguments: Sequence[_Kind], outer: _Bound, depth: int) -> _Kind:
        """Return the kind of a macro, a constant or a variable template, and check its body."""
        if word not in self._definitions or depth > _DEEPEST:
            return _Kind.OTHER
        if (key := (word, *arguments, *outer.items())) not in self._kinds:
            self._kinds[key], kinds = _Kind.OTHER, []  # A definition may mention itself.
            for body, parameters, type in self._definitions[word]:
                bound = dict(outer)
                for at, (*declared, name) in enumerate(filter(None, parameters)):
                    given = arguments[at:] if at == len(parameters) - 1 else arguments[at : at + 1]
                    bound[name] = _converted(max([*given, _Kind("char" in declared)]), declared)
                    # What changes nothing is left out, so that most uses are alike and are checked once.
                    if bound[name] == self._use(name, [], {}, depth + 1):
                        del bound[name]
                kind = _converted(self.kind_of(body, bound, depth), type)
                kinds.append(_Kind.OTHER if word[-1] == "<" and body[-1:] and body[-1].bracket else kind)
            self._kinds[key] = min(kinds)
        return self._kinds[key]
