"""Cuts SQL into the tokens that the engine sees.

sqlglot's tokenizer is not used for this: it takes `/*! code */`, `{# code #}` and `--` before a no-break space for
comments where engines run them.
"""

import re
from collections.abc import Iterator
from functools import cache

from dbmcp.errors import Refused, SqlError
from dbmcp.sql.rules import Lexicon, Token

_UNICODE_SPACES = r"\x85\xa0\u1680\u180e\u2000-\u200f\u2028\u2029\u202f\u205f\u2060\u3000\ufeff"
_COMMENT_MARKS = re.compile(r"/\*|\*/")
_EXECUTABLE_COMMENT = re.compile(r"/\*(M?)!(\d{5,6})?")
_SETTING_HINT = re.compile(r"/\*\+.*\bset_var\b", re.IGNORECASE | re.DOTALL)
_UNICODE_ESCAPE = re.compile(r"\\(?:([0-9a-fA-F]{4})|\+(0[0-9a-fA-F]{5})|\\)")
_AMBIGUOUS = {
    "string": re.compile(r"(?<!\\)(?:\\\\)*+\\'"),
    "quoted": re.compile(r"\\"),
    "line": re.compile(r"\A--[^ \t\r]|\r(?!\Z)"),
    "block": re.compile(r"\A/\*M?!|(?<=.)/\*", re.DOTALL),
    "symbol": re.compile(r"[#$`\\]|/(?=/)"),
}
_new = tuple.__new__  # Makes a Token twice as quickly as calling the class does.


def tokenize(sql: str, lexicon: Lexicon) -> list[Token]:
    """The tokens of a whole text. Raises if a quote or a comment is never closed, or can be read in two ways."""
    tokens = _tokenize(sql, lexicon, 0, len(sql), None)
    if lexicon.unclear_tokens:
        is_unclear = re.compile(lexicon.unclear_tokens).fullmatch
        if unclear := next((token for token in tokens if is_unclear(token.key)), None):
            raise _two_readings(unclear.start)
    return tokens


def _two_readings(start: int) -> Refused:
    return Refused(
        f"The text at character {start + 1} can be read in two ways.",
        "Put it in plain quotes, or pass the value as a :parameter.",
    )


def _tokenize(sql: str, lexicon: Lexicon, position: int, stop: int, version_test: str | None) -> list[Token]:
    """`version_test` is None outside executable comments, and empty inside one that every version runs."""
    pattern = _pattern(lexicon)
    tokens: list[Token] = []
    while comment := _read_to_comment(pattern.finditer(sql, position, stop), lexicon, version_test or "", tokens):
        if version_test is not None:
            raise _nested_comment()
        position = comment.end()
        if comment.lastgroup == "block":
            start = comment.start("block")
            position = _comment_end(sql, start, lexicon)
            if lexicon.executable_comments:
                tokens += _executed(sql, lexicon, start, position)
    return tokens


def _read_to_comment(
    matches: Iterator[re.Match[str]], lexicon: Lexicon, version: str, tokens: list[Token]
) -> re.Match[str] | None:
    """Adds to `tokens` up to the next comment, and returns that; None at the end of the text."""
    for found in matches:
        if not (kind := found.lastgroup):
            break
        start, end = found.span(kind)
        if lexicon.refuse_ambiguous:
            _refuse_ambiguous(found.string, kind, start, end)
        if kind == "word":
            text = found[kind]
            tokens.append(_new(Token, ("word", text.lower(), text, start, end, version)))
        elif kind == "symbol":
            tokens.append(_new(Token, ("symbol", found[kind], "", start, end, version)))
        elif kind == "number":
            tokens.append(_new(Token, ("number", "", "", start, end, version)))
        elif kind in ("line", "block"):
            return found
        else:
            tokens.append(_in_quotes(found.string, lexicon, kind, start, end, version))
    return None


def _in_quotes(sql: str, lexicon: Lexicon, kind: str, start: int, end: int, version: str) -> Token:
    """The token of a string or a quoted name."""
    if kind == "unclosed":
        raise SqlError(f"The quote at character {start + 1} is never closed.", "Close it, or use a :parameter.")
    if kind == "quoted" and lexicon.backslash_names:
        return _new(Token, ("quoted", "", _unescape_name(sql[start:end], start), start, end, version))
    if kind == "quoted":
        return _new(Token, ("quoted", "", _unquote(sql[start:end]), start, end, version))
    # Where the engine takes a rare space for a letter, the name before it goes on and no string begins.
    if lexicon.unicode_spaces and sql[start] != "'" and not sql[start - 1 : start].isascii():
        raise Refused(f"The space before character {start + 1} can be read in two ways.", "Use a plain one.")
    return _new(Token, ("string", "", "", start, end, version))


def _nested_comment() -> Refused:
    return Refused("A comment inside an executable comment can be read in two ways.", "Remove one of them.")


def _comment_end(sql: str, start: int, lexicon: Lexicon) -> int:
    if lexicon.nested_comments:
        depth = 0
        for mark in _COMMENT_MARKS.finditer(sql, start):
            depth += 1 if mark[0] == "/*" else -1
            if not depth:
                return mark.end()
    elif (close := sql.find("*/", start + 2)) >= 0:
        return close + 2
    raise SqlError(f"The comment at character {start + 1} is never closed.", "End it with */.")


def _executed(sql: str, lexicon: Lexicon, start: int, end: int) -> list[Token]:
    """The code in a comment, between two marks that keep the comment's own ends inside the statement."""
    if opening := _EXECUTABLE_COMMENT.match(sql, start):
        if "/*" in sql[start + 2 : end]:
            raise _nested_comment()
        inner = _tokenize(sql, lexicon, opening.end(), end - 2, opening[1] + (opening[2] or ""))
        if any(token.key == ";" for token in inner):
            raise Refused("An executable comment holds a second statement.", "Write it outside the comment.")
        return [Token("symbol", "/*!", "", start, opening.end()), *inner, Token("symbol", "/*!", "", end - 2, end)]
    if _SETTING_HINT.match(sql, start, end):
        return [Token("symbol", "set_var", "", start, end)]
    return []


def _refuse_ambiguous(sql: str, kind: str, start: int, end: int) -> None:
    if kind == "block":
        end = max(sql.find("*/", start + 2) + 1, end)
    text = sql[start:end]
    if kind == "symbol" and sql.startswith("//", start):
        text = "//"
    if kind == "symbol" and text == "[":
        # Brackets quote a name on some engines, and then hide whatever quote or comment begins inside them.
        inside = sql[end : max(sql.find("]", end), end)]
        ambiguous = bool(inside.count("'") % 2 or re.search(r'["`;]|--|/\*', inside))
    elif kind == "string":
        ambiguous = bool(_AMBIGUOUS[kind].search(text) or re.search(r"(?i)\bn?q\Z", sql[max(start - 3, 0) : start]))
    else:
        ambiguous = kind in _AMBIGUOUS and bool(_AMBIGUOUS[kind].search(text))
    if ambiguous:
        raise Refused(
            f"Engines read the text at character {start + 1} in different ways, and this engine's rules are not known.",
            "Use standard quotes and comments, or pass the value as a :parameter.",
        )


def _unquote(text: str) -> str:
    name = text[text.index('"') + 1 : -1] if text[0] in "uU" else text[1:-1]
    name = name.replace(text[-1] * 2, text[-1])
    if text[0] in "uU":
        return _UNICODE_ESCAPE.sub(lambda escape: chr(int(escape[1] or escape[2] or "5c", 16)), name)
    return name


def _unescape_name(text: str, start: int) -> str:
    def plain(escape: re.Match[str]) -> str:
        if escape[0][-1] not in "\\`\"'":  # Such as \x66, which would spell a name that the guard does not see.
            raise _two_readings(start)
        return escape[0][-1]

    return re.sub(rf"(?s)\\.|{text[0] * 2}", plain, text[1:-1])


def _quoted(quote: str, backslashes: bool) -> str:
    inside = rf"[^{quote}\\]++|\\." if backslashes else f"[^{quote}]++"
    return f"{quote}(?:{inside}|{quote}{quote})*+{quote}"


@cache
def _pattern(lexicon: Lexicon) -> re.Pattern[str]:
    """Matches the next token or comment, in a group that is named after its kind. The first kind that fits wins."""
    unicode_spaces = _UNICODE_SPACES if lexicon.unicode_spaces else ""
    beyond_ascii = rf"[^\x00-\x7f{unicode_spaces}]"
    letter = rf"(?:[A-Za-z_{re.escape(lexicon.word_symbols)}]|{beyond_ascii})"
    word_rest = rf"(?:[A-Za-z0-9_${re.escape(lexicon.word_symbols)}]++|{beyond_ascii})*+"
    rest_of_line = f"[^{lexicon.line_ends}]*+"
    dollar_tag = rf"\$(?:{letter}(?:{letter}|[0-9])*+)?\$"

    exponent = r"(?:[eE][+-]?\d+)"
    if lexicon.digits_begin_words:
        number = rf"(?<![\w`]\.)(?:\d++\.\d*+{exponent}?|\d++{exponent}|\d++(?!{letter}))|(?<![\w`])\.\d++{exponent}?"
        word = rf"(?:{letter}|\d){word_rest}"
    else:
        number = rf"0[xX][0-9a-fA-F]++|(?:\d++\.?\d*+|\.\d++){exponent}?"
        word = letter + word_rest

    line_comment = r"--(?=[\x00-\x20\x7f]|\Z)" if lexicon.dash_comment_needs_space else "--"
    if lexicon.hash_comments:
        line_comment += "|#"
    if lexicon.slash_comments:
        line_comment += "|//"
    enclosed = {
        "line": f"(?:{line_comment}){rest_of_line}",
        "block": r"/\*",
        "string": _strings(lexicon, rest_of_line, dollar_tag),
        "quoted": _quoted_names(lexicon),
        "unclosed": _opening_quotes(lexicon, dollar_tag),
    }
    # Each of those begins with one of these characters. Testing that first spares most tokens the whole list.
    opening = f"[-#/$eEnNqQuU{re.escape(lexicon.string_quotes + lexicon.name_quotes)}]"
    plain = {"number": number, "word": word, "symbol": "::|:=|."}
    spaces = rf"[\s{lexicon.extra_spaces}{unicode_spaces}]*+"
    return re.compile(rf"{spaces}(?:(?={opening})(?:{_groups(enclosed)})|{_groups(plain)}|\Z)", re.DOTALL | re.ASCII)


def _groups(patterns: dict[str, str]) -> str:
    return "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items())


def _strings(lexicon: Lexicon, rest_of_line: str, dollar_tag: str) -> str:
    forms = [_quoted(quote, lexicon.backslash_escapes) for quote in lexicon.string_quotes]
    if lexicon.escape_strings:
        # A string that goes on after a line end keeps the escapes of its first part.
        gap = rf"(?:[ \t\f\v]|--{rest_of_line})*+[\n\r](?:\s|--{rest_of_line})*+"
        escaped = _quoted("'", True)
        forms.append(f"[eE]{escaped}(?:{gap}{escaped})*+")
    if lexicon.dollar_strings:
        forms.append(f"(?P<tag>{dollar_tag}).*?(?P=tag)")
    if lexicon.q_strings:
        forms.append(r"[nN]?[qQ]'(?:\[.*?\]|\(.*?\)|\{.*?\}|<.*?>|(?P<mark>[^\s\[({<]).*?(?P=mark))'")
    return "|".join(forms)


def _quoted_names(lexicon: Lexicon) -> str:
    forms = [_quoted(quote, lexicon.backslash_names) for quote in lexicon.name_quotes if quote != "["]
    if "[" in lexicon.name_quotes:
        forms.append(r"\[(?:[^\]]++|\]\])*+\]" if lexicon.doubled_bracket else r"\[[^\]]*+\]")
    if lexicon.unicode_names:
        forms.append("[uU]&" + _quoted('"', False))
    return "|".join(forms)


def _opening_quotes(lexicon: Lexicon, dollar_tag: str) -> str:
    forms = [f"[{re.escape(lexicon.string_quotes + lexicon.name_quotes)}]"]
    if lexicon.escape_strings:
        forms.append("[eE]'")
    if lexicon.q_strings:
        forms.append("[nN]?[qQ]'")
    if lexicon.dollar_strings:
        forms.append(dollar_tag)
    return "|".join(forms)
