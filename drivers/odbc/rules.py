"""The rules for an engine that is not known: whatever any known engine would stop is stopped."""

from dataclasses import replace
from functools import cache

from dbmcp.plugin import Lexicon, Rules

from ..duckdb.rules import RULES as DUCKDB
from ..firebird.rules import RULES as FIREBIRD
from ..mssql.rules import RULES as SQL_SERVER
from ..mysql.rules import RULES as MYSQL
from ..oracle.rules import RULES as ORACLE
from ..postgresql.rules import RULES as POSTGRESQL
from ..sqlite.rules import RULES as SQLITE

_KNOWN = (POSTGRESQL, MYSQL, SQLITE, SQL_SERVER, ORACLE, FIREBIRD, DUCKDB)
# Some engines begin a second statement with no `;`, so these verbs count wherever they cannot be a name.
_LOOSE_VERBS = r"(?<! \. )(?<! as )(?<! show )(create|alter|drop|grant|revoke|commit|shutdown|dbcc|truncate table)"
_ESCAPE = r"\{"
_DOTTED_CALLS = rf"\. ({'|'.join(rules.privileged_functions for rules in _KNOWN if rules.dotted_calls)})"


def _of_all(field: str, *more: str) -> str:
    return "|".join(dict.fromkeys(filter(None, [*(getattr(rules, field) for rules in _KNOWN), *more])))


UNKNOWN_RULES = Rules(
    lexicon=Lexicon(refuse_ambiguous=True, unicode_spaces=True),
    privileged_functions=_of_all("privileged_functions"),
    privileged_names=_of_all("privileged_names"),
    privileged_phrases=_of_all("privileged_phrases", _LOOSE_VERBS, _DOTTED_CALLS, _ESCAPE),
    sequence_functions=_of_all("sequence_functions"),
    writing_phrases=_of_all("writing_phrases"),
    as_fraction="CAST({} AS DOUBLE PRECISION)",
    empty_lists=("(SELECT NULL WHERE 1 = 0)",) * 2,
    system_tables=_of_all("system_tables"),
    catalog_functions=_of_all("catalog_functions"),
)


@cache
def without_escapes(rules: Rules) -> Rules:
    """Some drivers rewrite `{fn ...}` even when told not to, and the engine then runs text that was not judged."""
    return replace(rules, privileged_phrases="|".join(filter(None, (rules.privileged_phrases, _ESCAPE))))
