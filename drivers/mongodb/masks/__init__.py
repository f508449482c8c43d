"""Masks on MongoDB. Imported only where there is a mask.

    paths        which fields of a value are masked
    forms        which of them show a pseudonym or their last characters, and the replacement of them all
    grouping     the further uses of a field with a pseudonym
    expressions  what an expression or a filter does with them
    stages       where a pipeline moves them
    collections  the masked fields of each collection and view
    connection   the reads that keep to them

A request runs unchanged. It is refused unless the masked fields only pass through it, and they are replaced in the
documents that come back. A view cannot be refused, so what it computes from a masked field is masked in turn.
"""
