"""The short names of SQL's longest types."""

import re

_VARYING = re.compile(r"\Acharacter varying")
_ZONED = re.compile(r"\A(time|timestamp)(\(\d+\))? with time zone")


def short_type(name: str) -> str:
    """Such as `varchar(20)` for `character varying(20)`."""
    name = _ZONED.sub(r"\1tz\2", name)
    return _VARYING.sub("varchar", name).replace(" without time zone", "")
