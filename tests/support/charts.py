"""Reads what show_result has drawn."""

import base64
import io
import json
from xml.etree import ElementTree

from PIL import Image

from dbmcp.features.charts.table import Table
from dbmcp.results.rows import ResultColumn


def table_of(names, rows):
    return Table([ResultColumn(name, "") for name in names], lambda: iter(rows), len(rows))


def shown(session, **arguments):
    """The answer, and the picture if there is one."""
    text, *images = session.ask("call_tool", "show_result", arguments).content
    answer = json.loads(text.text)
    assert "error" not in answer, answer
    assert [image.mime_type for image in images] == ([] if answer["chart"] == "table" else ["image/png"])
    return answer, images and Image.open(io.BytesIO(base64.b64decode(images[0].data)))


def texts_of(session, exports, **arguments):
    """Every line of text in the chart. In an SVG, matplotlib puts each in a comment before its outline."""
    answer, _ = shown(session, **arguments, file=f"{len(list(exports.iterdir()))}.svg")
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return [each.text.strip() for each in ElementTree.parse(answer["path"], parser).iter(ElementTree.Comment)]
