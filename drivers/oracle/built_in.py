"""Oracle's own functions, pseudocolumns and keywords that look like calls.

A view may call a function that the login is not shown, so any other name that is no column's counts as a routine.
"""

_NUMBERS = """
    abs acos asin atan atan2 bitand ceil cos cosh exp floor ln log mod nanvl power remainder round
    sign sin sinh sqrt tan tanh trunc width_bucket round_ties_to_even
"""
_TEXTS = """
    ascii asciistr chr compose concat convert decompose initcap instr[bc24]? length[bc24]? lower
    lpad ltrim nchr nls_(initcap|lower|upper) nlssort regexp_(count|instr|like|replace|substr)
    replace rpad rtrim soundex substr[bc24]? translate trim unistr upper
"""
_TIMES = """
    add_months current_(date|timestamp) dbtimezone extract from_tz last_day localtimestamp
    months_between new_time next_day numto(ds|ym)interval sessiontimezone sys_extract_utc sysdate
    systimestamp tz_offset year month day second
"""
_CONVERSIONS = """
    to_(binary_double|binary_float|blob|boolean|char|clob|date|dsinterval|lob|multi_byte|nchar|nclob|number)
    to_(single_byte|timestamp|timestamp_tz|yminterval) bin_to_num chartorowid hextoraw rawtohex
    rowidtochar treat validate_conversion empty_[bc]lob n?(var)?char2? number numeric decimal float
    raw timestamp interval
"""
_CHOICES = "coalesce decode greatest least lnnvl nullif nvl nvl2"
_AGGREGATES = """
    any_value approx_(count|count_distinct|median|percentile|rank|sum) avg collect corr count
    covar_(pop|samp) cume_dist dense_rank first_value group_id grouping grouping_id lag last_value
    lead listagg max median min nth_value ntile percent_rank percentile_(cont|disc) rank
    ratio_to_report row_number stats_mode regr_(slope|intercept|count|r2|avg[xy]|s[xy][xy])
    stddev(_pop|_samp)? sum var_(pop|samp) variance
"""
_DOCUMENTS = """
    json
    json_(array|arrayagg|exists|mergepatch|object|objectagg|query|scalar|serialize|table|transform|value)
    xml(agg|attributes|cast|cdata|comment|concat|element|exists|forest|namespaces|parse|query|serialize|table|type)
    extractvalue existsnode get(clob|string|number)val
"""
_SESSION = """
    dump ora_hash ora_rowscn standard_hash sys_connect_by_path sys_context sys_guid uid user userenv
    vsize rowid rownum level connect_by_(iscycle|isleaf|root) dummy
"""
_KEYWORDS = """
    columns cube exists filter intersect keep lateral minus multiset over partition pivot prior
    rollup sample sets some unpivot apply if elsif while return raise_application_error
"""

BUILT_IN = "|".join(
    f"{_NUMBERS} {_TEXTS} {_TIMES} {_CONVERSIONS} {_CHOICES} {_AGGREGATES} {_DOCUMENTS} {_SESSION} {_KEYWORDS}".split()
)
