"""What a model writes after its solution: a demonstration, an assertion, prose, or half of the
next function. It is handled here, so that no model's text is parsed outside the sandbox."""

import __future__

import ast
import re
from contextlib import suppress
from types import CodeType

FILE = "solution.py"
MOST_CUTS = 50
STATEMENT_START = re.compile(r"(?:else|elif|except|finally)\b|[\s#)\]}]|$")
SENTENCE = re.compile(r"^(?:\*\*|[A-Z][A-Za-z']*+(?::|,? [\w`'])).*$", re.MULTILINE)


def compile_program(source: str) -> CodeType:
    """Less any prose at its end."""
    try:
        return compile(source, FILE, "exec")
    except SyntaxError:
        for sentence, _ in zip(SENTENCE.finditer(source), range(MOST_CUTS), strict=False):
            with suppress(SyntaxError):
                if not _is_python(sentence[0]):
                    return compile(source[: sentence.start()], FILE, "exec")
        raise


def run_definitions(source: str, function: str, namespace: dict[str, object]) -> None:
    """Everything up to the function must work. What follows it runs as far as it can, since the
    function may need a helper or a table from there."""
    statements = _parse(source, function)
    defining = (at for at, each in enumerate(statements, 1) if _defines(each, function))
    needed = next(defining, len(statements))
    start = compile(ast.Module(statements[:needed], []), FILE, "exec")
    exec(start, namespace)
    flags = start.co_flags & __future__.annotations.compiler_flag
    for statement in statements[needed:]:
        if _defines(statement, function):  # A correction must not fall back on its draft.
            exec(compile(ast.Module([statement], []), FILE, "exec", flags), namespace)
        elif not _is_demonstration(statement, function):
            with suppress(BaseException):
                exec(compile(ast.Module([statement], []), FILE, "exec", flags), namespace)


def _parse(source: str, function: str) -> list[ast.stmt]:
    """Less each top-level statement after the function that is not Python."""
    lines = source.replace("\r\n", "\n").split("\n")
    header = re.compile(rf"\s*+def {re.escape(function)}\b|{re.escape(function)} ?=")
    first = next((at for at, line in enumerate(lines) if header.match(line)), len(lines))
    for cut in range(2 * MOST_CUTS):
        try:
            return ast.parse("\n".join(lines), FILE).body
        except SyntaxError as error:
            later = range(first + 1, len(lines))
            starts = [at for at in later if not STATEMENT_START.match(lines[at])]
            broken = [at for at in starts if at < (error.lineno or 0)]
            if not broken:
                raise
            following = starts[len(broken) :] if cut < MOST_CUTS else []
            del lines[broken[-1] : following[0] if following else None]
    return ast.parse("\n".join(lines), FILE).body


def _defines(statement: ast.stmt, function: str) -> bool:
    match statement:
        case ast.FunctionDef(name) | ast.ClassDef(name) if name == function:
            return True
        case ast.ClassDef(body=body):
            return any(_defines(inner, function) for inner in body)
        case ast.Assign([ast.Name(name)]):
            return name == function
    return False


def _is_demonstration(statement: ast.stmt, function: str) -> bool:
    """It binds nothing, and may be slow or spoil a cache."""
    names = {getattr(node, "id", getattr(node, "attr", "")) for node in ast.walk(statement)}
    is_call = isinstance(statement, ast.Expr) and bool(names & {"print", function})
    return is_call or isinstance(statement, ast.Assert)


def _is_python(line: str) -> bool:
    try:
        ast.parse(line)
    except SyntaxError:
        return line.rstrip().endswith(("(", "[", "{"))
    return True
