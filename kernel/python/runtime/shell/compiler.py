"""Turns a cell's text into code: its statements, then the expression that gives its value."""

from __future__ import annotations

from _ast import Expr, Expression, ImportFrom, Module, PyCF_ALLOW_TOP_LEVEL_AWAIT, PyCF_ONLY_AST
from sys import getrecursionlimit, setrecursionlimit

from .pristine import Pristine
from .sources import Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

_CO_COROUTINE = 0x80
_CO_FUTURE_ANNOTATIONS = 0x1000000
# The recursion limit is all that guards the C stack in older compilers.
_COMPILER_RECURSION_LIMIT = 5000
_DEEP_SOURCE_LENGTH = 500
# Without one of these, a cell holds no magic and no pasted prompt.
_SIGNS = ("%", "!", "?", ">>>", "pip")


class Program:
    __slots__ = ("codes", "gives_value", "source", "timed")

    def __init__(self, source: Source) -> None:
        self.source = source
        self.codes: list[CodeType] = []
        self.gives_value = False
        """Whether the result of the last code is the cell's value."""
        self.timed = False

    def awaits(self) -> bool:
        return any(is_coroutine(code) for code in self.codes)


def is_coroutine(code: CodeType) -> bool:
    return bool(code.co_flags & _CO_COROUTINE)


class Compiler:
    """Remembers `from __future__ import annotations` from cell to cell."""

    def __init__(self) -> None:
        self._flags = PyCF_ALLOW_TOP_LEVEL_AWAIT

    def compile(self, filename: str, text: str) -> Program:
        text = text.removeprefix("\ufeff")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        program = Program(Source(filename, text))
        if len(text) < _DEEP_SOURCE_LENGTH and self._add_lone_expression(program):
            return program
        limit = getrecursionlimit()
        if len(text) > _DEEP_SOURCE_LENGTH:
            setrecursionlimit(_COMPILER_RECURSION_LIMIT)
        try:
            self._add_tree(program, self._parse_cell(program))
        except SyntaxError as error:
            # Errors found after parsing have no text, and those in magics have the rewritten one.
            lines = program.source.lines
            if error.filename == filename and error.lineno and error.lineno <= len(lines):
                error.text = lines[error.lineno - 1]
            raise
        except MemoryError:
            # The parser says the same when its own stack is full.
            raise SyntaxError("the cell is nested too deeply, or no memory is left") from None
        finally:
            setrecursionlimit(limit)
        return program

    def _add_lone_expression(self, program: Program) -> bool:
        """The commonest cell needs no syntax tree, which is half the cost of compiling it."""
        text = program.source.text
        # A second try would repeat the warning about a bad escape.
        if "=" in text or "\\" in text or "\n" in text.rstrip():
            return False
        try:
            self._add(program, text, "eval")
        except (SyntaxError, MemoryError):
            return False
        program.gives_value = True
        return True

    def _parse_cell(self, program: Program) -> Module:
        source = program.source
        try:
            return self._parse(source.filename, source.text)
        except SyntaxError:
            if not any(sign in source.text for sign in _SIGNS) and not _is_indented(source.text):
                raise
        # Valid Python never gets here, so it is never taken for a magic.
        with Pristine():
            from . import magic_syntax

            source.text = magic_syntax.without_prompts(magic_syntax.dedent(source.text))
            rewritten = magic_syntax.rewrite(source.text)
            program.timed = rewritten.timed
            tree = self._parse(source.filename, rewritten.text)
            rewritten.finish(tree)
        return tree

    def _parse(self, filename: str, text: str) -> Module:
        tree: Module = compile(text, filename, "exec", self._flags | PyCF_ONLY_AST, True)
        return tree

    def _add_tree(self, program: Program, tree: Module) -> None:
        if "__future__" in program.source.text:
            self._add_up_to_future_imports(program, tree)
        last = tree.body[-1] if tree.body else None
        if type(last) is Expr and not _ends_in_semicolon(program.source, last):
            del tree.body[-1]
            if tree.body:
                self._add(program, tree, "exec")
            self._add(program, Expression(last.value), "eval")
            program.gives_value = True
        else:
            self._add(program, tree, "exec")

    def _add_up_to_future_imports(self, program: Program, tree: Module) -> None:
        """Python takes one only at the start of its code, and a notebook takes it anywhere."""
        statements, tree.body = tree.body, []
        for statement in statements:
            if type(statement) is ImportFrom and statement.module == "__future__" and tree.body:
                self._add(program, Module(tree.body, []), "exec")
                tree.body = []
            tree.body.append(statement)

    def _add(self, program: Program, tree: Module | Expression | str, mode: str) -> None:
        code = compile(tree, program.source.filename, mode, self._flags, True)
        self._flags |= code.co_flags & _CO_FUTURE_ANNOTATIONS
        program.source.flags = self._flags
        program.source.keep_for(code)
        program.codes.append(code)


def _is_indented(text: str) -> bool:
    return text.lstrip("\n").startswith((" ", "\t"))


def _ends_in_semicolon(source: Source, last: Expr) -> bool:
    if ";" not in source.text or last.end_lineno is None:
        return False
    rest = source.lines[last.end_lineno - 1].encode()[last.end_col_offset :]
    return rest.lstrip().startswith(b";")
