"""A folder of data files behind one server, and ways to make the files."""

import openpyxl


class Folder:
    """One server on one folder. Each file that is put there gets a name of its own."""

    def __init__(self, path, server):
        self.path, self.server = path, server

    def put(self, content, ending="csv"):
        file = self.path / f"t{len(list(self.path.iterdir()))}.{ending}"
        if isinstance(content, openpyxl.Workbook):
            content.save(file)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file.name.partition(".")[0]

    def read(self, content, ending="csv"):
        """Its rows, and its description."""
        table = self.put(content, ending)
        return self.server.rows(f"FROM {table}"), self.server.ok("describe_table", table=table)

    def error(self, content, ending="csv"):
        table = self.put(content, ending)
        answer = self.server.fails("sql_error", "run_query", sql=f"SELECT count(*) FROM {table}")
        assert f"{table}.{ending}" in answer["message"]
        return f"{answer['message']} {answer['hint']}"


def names(description):
    return [column["name"] for column in description["columns"]]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def large(last, first="1,1.5,13/01/2024"):
    """Past the size from which DuckDB reads the file in place."""
    return "id,n,day,filler\n" + f"{first},{'x' * 100}\n" * 20_000 + last
