"""Suggestions for text that does not parse."""

import re

from hybridmodels.expressions import FUNCTIONS

from .endpoints import ENDPOINTS
from .errors import did_you_mean

_USAGE = {
    "fit": "fit k1, k2 = 0.1, Ea = 5e4 in [0, inf], A_0 per experiment",
    "random": "random k1, k2 per batch correlated",
    "learn": "learn r(S, T) in [0.01, 2] increasing in S",
    "noise": "noise A, B = normal(sigma)",
    "prior": "prior k1, k2 = lognormal(0, 1)",
    "add": "add 10 to A at 0, 8 over 1.5 every 24 until 96 steady",
    "when": "when S < 0.5 and t > 2 then S = S + 10, V = V + 1",
    "solve": "solve H: H + Na = A + Kw / H",
    "hold": "hold feed",
    "diffusion": "diffusion x = sigma * x",
}
_QUOTING = "Put a name such as `Fe2+` or `6PG` between backticks."
_NESTED = "if(t > 1, if(t < 2, x, 0), 0)"
# Slips that give themselves away anywhere in the line.
_IN_LINE = (
    (r"<=>|<-(?!-?>)\s*\w+\s*(:|$)", "Write a reaction as A -> B, or A <-> B if it is reversible."),
    (r"^[^(]*(=>|-\s+>)", "Write the arrow of a reaction as ->."),
    (r"(->|→).*(->|→)", "Write one reaction a line: A -> B, then B -> C."),
    (r"(->|→)[^:]*[;,=@]", "Put a colon before the rate: A -> B : k * A."),
    (r"==|!=", "Define with a single =. A condition uses <, <=, > or >=."),
    (r"\bif\b(?!\s*\()|\?", "Write a choice as if(a > b, x, y)."),
    (r"\bd\s*[\[(]\w+[\])]\s*/\s*dt", "Write a derivative as dA/dt or A'."),
    (r"^\s*\d*\s*d\w+\s*/\s*d(?!t\b)", "Derivatives are by time: dx/dt or x', and x'' for second."),
)
# Slips that show in the text from the point where parsing stopped.
_AT_STOP = (
    (r":", "A colon comes before the rate of a reaction, which needs an arrow: A -> B : RATE."),
    (r";", "Write one statement a line, with no semicolon. Commas separate arguments."),
    (r"%|/?/ |!", "A comment starts with #."),
    (r"[⁰¹²³⁴-⁹⁻]", "Write a power with ^, as in A^2."),
    (r"(and|or)\b|[&|]", f"Nest conditions to combine them: {_NESTED}."),
    (r"[<>]", f"One comparison stands first in an if. Nest them to combine them: {_NESTED}."),
    (r"\.[^\W\d]", "A name has only letters, digits and _. Write functions bare, as in exp(x)."),
)
_OTHER_NAMES = {
    "ln": "The natural logarithm is log(x).",
    "log2": "Write log(x) / log(2).",
    "pow": "Write a power as x^n.",
    "power": "Write a power as x^n.",
    **dict.fromkeys(("heaviside", "step", "piecewise", "ifelse", "where"), "Use if(a > b, x, y)."),
}


def syntax_cure(code: str, stop: int) -> str:
    """A sentence of advice for a syntax error in the line `code`, at the offset `stop`.

    It is the first that matches among common slips, from the specific to the general.
    """
    before, rest = code[:stop].rstrip(), code[stop:]
    if code.count("`") % 2:
        return "A name between backticks needs one at each end."
    keyword = re.match(r"\s*(when|solve)\s+[\w`(]", code)
    is_whole = re.search(r"\bthen\s|solve\s+\S+\s*:", code)
    if keyword and (not is_whole or re.match(r"$|[:=<>,]|(then|and|or)\b", rest)):
        return f"The full form is: {_USAGE[keyword[1]]}"
    for pattern, cure in _IN_LINE:
        if re.search(pattern, code):
            return cure
    for pattern, cure in _AT_STOP:
        if re.match(pattern, rest):
            return cure
    if code.count("(") != code.count(")"):
        return f"The line opens {code.count('(')} round brackets and closes {code.count(')')}."
    if re.match(r",\d", rest) and before[-1:].isdigit():
        return "Write numbers with a decimal point and no commas, as in 1234.5."
    first = "".join(code.split()[:1])
    if first.lower() in _USAGE:
        return f"The full form is: {_USAGE[first.lower()]}"
    if rest[:1] in ("[", "{"):
        return "Use round brackets. A concentration is a bare name: A, not [A]."
    if not re.search("[=:]", before):
        if re.search("->|→", code):
            return "Write a reaction as 2 A + B -> C : RATE. " + _QUOTING
        return did_you_mean(first, _USAGE) + (
            "A line is a reaction (A -> B : RATE), an equation (x' = ...), a definition "
            f"(name = ...), a start (A(0) = ...), or begins with one of: {', '.join(_USAGE)}."
        )
    if re.match(r"[\w(]", rest) and re.search(r"[\w)']$", before):
        return (
            "Write * between factors, as in 2 * k * A. Put units in a comment, after #. " + _QUOTING
        )
    if not rest:
        return "Finish the expression. A statement cannot continue on the next line."
    return "An expression has numbers, names, + - * / ^, round brackets and functions."


def function_cure(name: str) -> str:
    """What to do about a call of `name`, which is no function."""
    return _OTHER_NAMES.get(name.lower()) or did_you_mean(name, [*FUNCTIONS, *ENDPOINTS]) + (
        f"For a product write {name} * (...). A state or a learned function is used by its "
        f"bare name, {name}. The functions are {', '.join(FUNCTIONS)}."
    )
