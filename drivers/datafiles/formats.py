"""The kinds of file, by the endings of their names."""

from dbmcp.plugin import InvalidArgument

PACKED = ".gz"
DELIMITED = (".csv", ".tsv")
RECORDS = (".json", ".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = ".parquet"
SUFFIXES = (
    *DELIMITED,
    *RECORDS,
    *(suffix + PACKED for suffix in (*DELIMITED, *RECORDS)),
    *WORKBOOKS,
    PARQUET,
)

_RENAME = "If it holds rows of separated values, give it the ending .csv."
_CONVERT = "Save its rows as .csv, .xlsx or .parquet."
_UNPACK = "Unpack it. Only a CSV or JSON file that is packed with gzip is read as it is."
_THROUGH_ODBC = "Open it through its ODBC driver, as in Driver=MDBTools;DBQ=/path/to/the/file."
# These are claimed only to say what to do, as SQLite would call them no database.
_OTHER_FORMATS = {
    (".txt", ".tab", ".psv", ".prn"): ("a text file", _RENAME),
    (".accdb", ".mdb"): ("an Access database", _THROUGH_ODBC),
    (".numbers",): ("a Numbers workbook", _CONVERT),
    (".dbf",): ("a dBASE table", _CONVERT),
    (".xml", ".html", ".htm", ".fods"): ("an XML or HTML document", _CONVERT),
    (".pdf", ".doc", ".docx"): ("a document", _CONVERT),
    (".avro", ".orc", ".arrow", ".feather"): ("an Avro, ORC or Arrow file", _CONVERT),
    (".sav", ".dta", ".sas7bdat", ".rds"): ("a statistics program's file", _CONVERT),
    (".sql", ".dump"): ("a script or a dump", "Load it into a database, and connect to that."),
    (".zip", ".7z", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst"): ("an archive", _UNPACK),
}
OTHER_SUFFIXES = tuple(suffix for suffixes in _OTHER_FORMATS for suffix in suffixes)


def suffix_of(name: str) -> str:
    """In lower case, such as .csv.gz. It is empty for a file that is not read."""
    return next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")


def format_of(name: str) -> str:
    """The suffix that the file would have if it were not packed."""
    return suffix_of(name).removesuffix(PACKED)


def refuse_other_format(name: str) -> None:
    if suffix_of(name):
        return
    for suffixes, (kind, advice) in _OTHER_FORMATS.items():
        if name.lower().endswith(suffixes):
            ending = name.rpartition(".")[2].lower()
            raise InvalidArgument(f"A .{ending} file is {kind}, and is not read as a table.", advice)
