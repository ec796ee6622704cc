"""Excel and OpenDocument workbooks.

A sheet is read as the CSV text that it would be saved as, since it has the same titles, rows of
units and totals.
"""

import csv
import functools
import io
from typing import Any

from ..input_file import Hints, InputFile
from .delimited import DelimitedTable
from .text import PACKED, TextFile

try:
    import python_calamine as calamine
except ImportError:
    calamine = None


def open_file(file: InputFile, hints: Hints) -> DelimitedTable:
    if not file.magic.startswith(PACKED):
        # Many programs export text under the name .xls.
        return DelimitedTable(file, hints, TextFile(file, hints.encoding))
    if calamine is None:
        raise ImportError("workbooks need python-calamine; run `pip install 'gpukmeans[excel]'`")
    try:
        with calamine.CalamineWorkbook.from_path(file.path) as workbook:
            sheet = _choose(workbook, hints.sheet)
            rows = sheet.to_python(skip_empty_area=True, preserve_errors=True)
    except calamine.CalamineError as error:
        raise ValueError(f"the workbook cannot be read: {error}") from None

    decimal = hints.decimal or "."
    # With a BOM, Excel opens the output as UTF-8. The blank lines keep the rows' numbers.
    text = io.StringIO(newline="")
    text.write("\N{ZERO WIDTH NO-BREAK SPACE}")
    text.write("\n" * sheet.start[0])
    csv.writer(text, lineterminator="\n").writerows(
        [_as_text(cell, decimal) for cell in row] for row in rows
    )
    hints = hints._replace(delimiter=",", decimal=decimal, quotes=True)
    return DelimitedTable(file, hints, TextFile(file, "utf-8", text.getvalue().encode()))


def _choose(workbook: Any, wanted: str | None) -> Any:
    sheet_named = functools.partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if wanted in workbook.sheet_names and (named := sheet_named(wanted)).height:
        return named
    visible = [
        sheet_named(sheet.name)
        for sheet in workbook.sheets_metadata
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        and sheet.visible == calamine.SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in visible if sheet.height]
    if not filled:
        raise ValueError("the workbook is empty")
    if wanted is None and len(filled) == 1:
        return filled[0]
    raise ValueError(
        f"its sheets with data are {[s.name for s in filled]!s:.300}; name one with --sheet"
    )


def _as_text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return cell.value if isinstance(cell, calamine.CellError) else str(cell)
