"""List the numbers that the package names and sets by hand, so that their count stays in view.

A name counts if a module or a class gives it a number, or a row of numbers. The limits, the
settings and what others published are left out.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "hybridcbm"
LEFT_OUT = ("limits.py", "config.py")


def is_numeric(value: ast.expr) -> bool:
    match value:
        case ast.Constant():
            return type(value.value) in (int, float)
        case ast.UnaryOp():
            return is_numeric(value.operand)
        case ast.BinOp():
            return is_numeric(value.left) and is_numeric(value.right)
        case ast.Tuple() | ast.List():
            return bool(value.elts) and all(map(is_numeric, value.elts))
    return False


def named_numbers(body: list[ast.stmt]) -> Iterator[str]:
    for statement in body:
        match statement:
            case ast.ClassDef():
                yield from named_numbers(statement.body)
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                pairs = zip(names, values, strict=True)
                yield from (ast.unparse(name) for name, value in pairs if is_numeric(value))
            case ast.Assign(targets=[name], value=value) if is_numeric(value):
                yield ast.unparse(name)


if __name__ == "__main__":
    total = 0
    for path in sorted(PACKAGE.rglob("*.py")):
        module = path.relative_to(PACKAGE).as_posix()
        names = list(named_numbers(ast.parse(path.read_bytes()).body))
        if names and module not in LEFT_OUT:
            print(f"{module}: {', '.join(names)}")
            total += len(names)
    print(f"{total} named numbers")
