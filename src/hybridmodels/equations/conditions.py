"""`and` and `or` between the comparisons of an event, each of which makes one comparison."""

from hybridmodels.expressions import Call, Expr, Num, is_call, to_text


def joined(word: str, first: Expr, second: Expr) -> Expr:
    """`first and second` is `if(first, if(second, 1, 0), 0) > 0.5`, and likewise for `or`."""
    truth = Call("if", (second, Num(1), Num(0)))
    branches = (truth, Num(0)) if word == "and" else (Num(1), truth)
    return Call(">", (Call("if", (first, *branches)), Num(0.5)))


def _parts(condition: Expr) -> tuple[str, Expr, Expr] | None:
    """The arguments of `joined`, if it gives this condition."""
    if is_call(condition, ">") and is_call(choice := condition.args[0], "if"):
        for word, truth in zip(("and", "or"), choice.args[1:]):
            if is_call(truth, "if") and joined(word, choice.args[0], truth.args[0]) == condition:
                return word, choice.args[0], truth.args[0]
    return None


def condition_text(condition: Expr, digits: int | None = None) -> str:
    """Text that parses back to it, with `and` and `or` where they stand for its `if`s."""
    pieces: list[str] = []
    stack: list[Expr | str] = [condition]
    while stack:
        item = stack.pop()
        if isinstance(item, str) or not (parts := _parts(item)):
            pieces.append(item if isinstance(item, str) else to_text(item, digits))
            continue
        word, first, second = parts
        first_word, second_word = ((_parts(x) or [None])[0] for x in (first, second))
        # `and` binds more tightly, and both group from the left.
        left = ["(", first, ")"] if (word, first_word) == ("and", "or") else [first]
        right = ["(", second, ")"] if second_word in ("or", word) else [second]
        stack += reversed([*left, f" {word} ", *right])
    return "".join(pieces)
