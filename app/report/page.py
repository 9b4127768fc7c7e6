"""One HTML file that needs nothing else to be read."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.report.names import REPORT_POLICY
from app.store.datasets import Dataset
from app.store.jobs import Job
from app.summary import cell_text, column_text
from app.text import setting_text

_MOST_ROWS, _MOST_COLUMNS = 200, 30
_SEVERITY = ("problem", "warning", "ok", "not_checked")
_TEMPLATES = Environment(loader=PackageLoader("app.report", "."), autoescape=True, undefined=StrictUndefined)


def report_html(
    job: Job,
    dataset: Dataset | None,
    tables: Mapping[str, pl.LazyFrame],
    pictures: Mapping[str, bytes],
    undrawn: Mapping[str, str],
) -> str:
    """`pictures` are SVG files by name, and `undrawn` says why any other plot is missing."""
    asked = job.request.get("model") or job.request["analysis"]
    checks = sorted(job.diagnostics or [], key=lambda check: _SEVERITY.index(check["status"]))
    return _TEMPLATES.get_template("report.html").render(
        job=job,
        policy=REPORT_POLICY,
        title=job.name or asked.get("formula") or job.kind.replace("_", " ").capitalize(),
        asked={name: setting_text(value) for name, value in asked.items() if value is not None},
        request=json.dumps(job.request, indent=2, ensure_ascii=False),
        dataset=dataset,
        statistics={name: cell_text(value, 6) for name, value in job.result["statistics"].items() if value is not None},
        checks=checks,
        tables={name: _shown(table) for name, table in tables.items()},
        # As images, so that one picture's ids and styles cannot reach another's.
        pictures={name: base64.b64encode(svg).decode() for name, svg in pictures.items()},
        undrawn=undrawn,
        number=cell_text,
        heading=lambda name: name.replace("_", " ").capitalize(),
    )


def _shown(table: pl.LazyFrame) -> dict[str, Any]:
    head = table.head(_MOST_ROWS).collect()
    columns = [column for column in head if column.null_count() < len(head)]
    shown = columns[:_MOST_COLUMNS]
    return {
        "columns": [(column.name, column.dtype.is_numeric()) for column in shown],
        "rows": list(zip(*map(column_text, shown), strict=True)),
        "total": table.select(pl.len()).collect().item(),
        "n_hidden_columns": len(columns) - len(shown),
    }
