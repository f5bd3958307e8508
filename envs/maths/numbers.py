"""Numbers as datasets, keyboards and models spell them, and when two count as the same."""

import re
import unicodedata
from fractions import Fraction

TOLERANCE = Fraction(1, 100_000)  # Relative. Six significant digits are always within it.

_SIGNS = str.maketrans(
    dict.fromkeys("\u2212\u2013\u2010\u2011\uff0d", "-")
    | dict.fromkeys("\xd7\xb7\u22c5", r" \times ")
    | dict.fromkeys("\xa0\u2009\u202f~", " ")
    | {"\uff0e": ".", "\u3002": ".", "\xb0": r"^{\circ}", "\u221e": r"\infty "}
)
_SUPERSCRIPTS = re.compile("[\u207a\u207b]?[\u2070\xb9\xb2\xb3\u2074-\u2079]+")
_VULGAR_FRACTION = re.compile("[\xbc-\xbe\u2150-\u215e]")
_ROOT = re.compile(r"\u221a ?(\d+(?:\.\d+)?|[a-zA-Z]|\{[^{}]*\}|\((?:[^()]|\([^()]*\))*\))")
_WRAPPER = re.compile(r"\\boxed\{(.*)\}|\*\*(.*)\*\*|`(.*)`|(.*(?<!\.)(?<!\\right))\.", re.S)

_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_START = r"(?<![\w.^])"  # Starts a number that is not part of a name, an index or an exponent.
_SPACED_THOUSANDS = re.compile(rf"{_START}[1-9]\d{{0,2}}(?:(?: |'|_|\{{,\}}|,\\!)\d{{3}})+(?!\d)")
_COMMA_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_MIXED = re.compile(r"\A([+-]?\d+) (\d+)/(\d+)\Z")
_BARE_ARGUMENTS = re.compile(r"(\\[dt]?frac|\\binom) ?(\d) (\d)")
_REPEATING = re.compile(rf"{_START}(\d*)\.(\d*)\\(?:overline|bar)\{{(\d+)\}}")
_E_NOTATION = re.compile(rf"{_START}({_DECIMAL})[eE]([+-]?\d{{1,4}})(?![\w.])")
_TIMES_TEN = re.compile(
    rf"({_DECIMAL}) *(?:\\times|\\cdot|[*x]) *10 *(?:\^|\*\*) *"
    r"(?:\{ *([+-]?\d{1,4}) *\}|\(([+-]?\d{1,4})\)|([+-]?\d{1,4})(?!\d))"
)
_PLAIN = re.compile(rf"([+-]?) *({_DECIMAL})(?: \\times 10\^\{{(-?\d{{1,4}})\}})?")
_EULER = re.compile(r"\d+e[+-]\d")  # 2e-1 is a fifth to a program, and 4.43… in algebra.
_BARE_VALUE = re.compile(r"(?:[^=]*= *)?[+-]?\d+e[+-]\d(?: *\\(?:text|mathrm)\b.*)?")


def normalised(answer: str, e_is_euler: bool = False) -> str:
    """The answer as LaTeX, without the marks around it. Gold answers and replies both pass here.

    With `e_is_euler`, even an answer that is only `2e-1` is read as algebra.
    """
    text = _unwrapped(_in_ascii(answer))
    text = _SPACED_THOUSANDS.sub(lambda match: re.sub(r"\D", "", match[0]), text)
    if _COMMA_THOUSANDS.fullmatch(text):  # Inside a longer answer, commas may separate items.
        text = text.replace(",", "")
    text = _REPEATING.sub(_as_fraction, text)
    text = _BARE_ARGUMENTS.sub(r"\1{\2}{\3}", _MIXED.sub(r"\1\\frac{\2}{\3}", text))
    text = re.sub(r" *(\\?%|percent|\\text\{ ?(\\?%|percent)\})$", r"\\%", text)
    text = re.sub(r"\^(-\d+)", r"^{\1}", text)
    text = _TIMES_TEN.sub(lambda match: _scaled(match[1], match[2] or match[3] or match[4]), text)
    keeps_euler = e_is_euler or not _BARE_VALUE.fullmatch(text)

    def with_power_of_ten(match: re.Match[str]) -> str:
        if keeps_euler and _EULER.fullmatch(match[0]):
            return match[0]
        return _scaled(match[1], match[2])

    return _E_NOTATION.sub(with_power_of_ten, text)


def plain_number(text: str) -> Fraction | None:
    """The exact value of a normalised answer that is one decimal number, and otherwise None."""
    if not (match := _PLAIN.fullmatch(text)):
        return None
    return Fraction(f"{match[1]}{match[2]}e{match[3] or 0}")


def is_close(gold: Fraction, given: Fraction) -> bool:
    return abs(given - gold) <= (0 if gold.denominator == 1 else TOLERANCE * abs(gold))


def _in_ascii(text: str) -> str:
    def exponent(match: re.Match[str]) -> str:
        return "^{" + unicodedata.normalize("NFKC", match[0]) + "}"

    def fraction(match: re.Match[str]) -> str:
        return "\\frac{" + unicodedata.normalize("NFKC", match[0]).replace("\u2044", "}{") + "}"

    text = _VULGAR_FRACTION.sub(fraction, _SUPERSCRIPTS.sub(exponent, text)).translate(_SIGNS)
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)  # Such as full-width ones.
    text = _ROOT.sub(r"\\sqrt{\1}", text)
    return " ".join(re.sub(r"(?<!\\)\\[,;: ]", " ", text).split())


def _unwrapped(text: str) -> str:
    """Strips maths delimiters, one box, Markdown's marks and a sentence's full stop."""
    text = re.sub(r"(?<!\\)(?:\$|\\[()\[\]])", "", text).strip()
    while text.count("\\boxed") < 2 and (match := _WRAPPER.fullmatch(text)):
        text = match[match.lastindex or 0].strip()
    return text


def _scaled(digits: str, exponent: str) -> str:
    return f"{digits.removesuffix('.')} \\times 10^{{{int(exponent)}}}"


def _as_fraction(match: re.Match[str]) -> str:
    whole, fixed, repeated = match.groups()
    shifted = int(f"0{whole}{fixed}") + Fraction(int(repeated), 10 ** len(repeated) - 1)
    value = shifted / 10 ** len(fixed)
    return f"\\frac{{{value.numerator}}}{{{value.denominator}}}"
