"""How soon a request just past each default limit is refused: `python -m benchmarks.service_limits`.

The budget is a second. Each time includes sending the request.
"""

import gzip
import io
import json
import string
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

from app.cli.connection import temporary_service
from app.settings import Settings
from app.store.storage import parquet_bytes
from benchmarks.timing import finished, upload

_MEBIBYTE = b"1,2\n" * 2**18


def files(limits):
    n_mebibytes, names = limits.max_upload_bytes // 2**20 + 1, [f"x{at}" for at in range(limits.max_columns + 1)]
    with gzip.open(packed := io.BytesIO(), "wb", compresslevel=1) as file:
        file.writelines([_MEBIBYTE] * n_mebibytes)
    yield "unpacked gzip", packed.getvalue()
    with (
        zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet1.xml", "w") as file,
    ):
        file.writelines([_MEBIBYTE] * n_mebibytes)
    yield "unpacked xlsx", packed.getvalue()
    yield "columns of CSV", "\n".join([",".join(names), *[",".join(["1.5"] * len(names))] * 100]).encode()
    yield "columns of Parquet", parquet_bytes(pl.DataFrame(np.ones((2, len(names))), names))
    yield "columns of JSON", json.dumps([dict.fromkeys(names, 1.5)] * 5).encode()


def bodies(limits, dataset_id, fit_id):
    def model(formula):
        return {"kind": "regression", "formula": formula}

    formulas = {
        "formula characters": "y ~ " + "x+" * (limits.max_formula_characters // 2) + "x",
        "formula nesting": "y ~ " + "(" * 40_000 + "x" + ")" * 40_000,
        "terms of a power": f"y ~ ({'+'.join(string.ascii_lowercase)})^20",
        "terms of a product": f"y ~ {'*'.join(string.ascii_lowercase)}",
        "basis functions": f"y ~ s(x, k={limits.max_basis_functions + 1})",
        "basis functions of a tensor": "y ~ te(a, b, c, k=1000)",
    }
    for name, formula in formulas.items():
        yield name, "fits", {"dataset_id": dataset_id, "model": model(formula)}
    yield "JSON bytes", "fits", {"name": "a" * limits.max_json_bytes}
    bootstrap = {"kind": "bootstrap", "replicates": limits.max_replicates + 1}
    yield "replicates", "analyses", {"fit_ids": [fit_id], "analysis": bootstrap}
    for name, count in (("batch fits", limits.max_batch_fits + 1), ("batch fits, a full body", 700_000)):
        yield name, "fits/batch", {"dataset_id": dataset_id, "models": [model("y ~ x")] * count}
    for name, count in (("prediction rows", limits.max_prediction_rows + 1), ("prediction rows, a full body", 2**21)):
        yield name, f"fits/{fit_id}/predictions", {"rows": [{"x": 1.5}] * count}


def report(name, answer):
    status, seconds = answer.status_code, answer.elapsed.total_seconds()
    print(f"{name}: {status} in {seconds:.3f} s{'' if status in (413, 422) and seconds < 1 else ', a miss'}")


def main():
    limits, headers = Settings(), {"Content-Type": "application/json"}
    table = pl.DataFrame(np.random.default_rng(0).random((100, 26)), list(string.ascii_lowercase))
    with tempfile.TemporaryDirectory() as folder, temporary_service(Path(folder)) as client:
        dataset_id = upload(client, table)
        fit = finished(client, "fits", {"dataset_id": dataset_id, "model": {"kind": "regression", "formula": "y ~ x"}})
        for name, route, body in bodies(limits, dataset_id, fit["id"]):
            report(name, client.post(f"/v1/{route}", content=json.dumps(body), headers=headers))
        report("JSON depth", client.post("/v1/fits", content=b"[" * limits.max_json_bytes, headers=headers))
        for name, content in files(limits):
            report(name, client.post("/v1/datasets", files={"file": ("table", content)}))


if __name__ == "__main__":
    main()
