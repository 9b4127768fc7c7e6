"""Each limit, on an API that runs under a memory cap and has no worker."""

import gzip
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.api.bodies import json_shape
from app.api.gate import RateLimit
from app.errors import TooManyError
from app.store.storage import parquet_bytes
from tests.support.faults import Log
from tests.support.servers import eventually
from tests.support.service import ADMIN_KEY, RunningService

LIMITS = {
    "max_upload_bytes": 300_000,
    "max_json_bytes": 200_000,
    "max_columns": 40,
    "max_formula_characters": 20_000,
    "max_basis_functions": 100,
    "max_batch_fits": 5,
    "max_queued_jobs": 3,
    "max_storage_bytes": 400_000,
    "max_requests_per_minute": 60,
}
LETTERS = "abcdefghijklmnopqrstuvwxyz"
ORIGIN = "https://lab.example.org"
JSON = {"Content-Type": "application/json"}


def numbers(n_rows, names=LETTERS):
    return pl.DataFrame(np.random.default_rng(1).random((n_rows, len(names))), list(names))


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limited")
    with RunningService(folder, 0, Log(), cors_origins=json.dumps([ORIGIN]), **LIMITS) as service:
        service.api.upload(numbers(5))
        process = psutil.Process(service.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 2**29,) * 2)
        yield service


@pytest.fixture
def api(limited, request):
    """Of a project of its own."""
    with limited.client_of(f"p{abs(hash(request.node.name))}") as client:
        yield client


def refusal(answer):
    return answer.status_code, answer.json()["code"]


def test_bodies_past_their_size_are_refused_even_with_no_stated_length(api):
    def endless(start):
        yield start
        yield from [b"1" * 2**20] * 20

    form = {"Content-Type": "multipart/form-data; boundary=b"}
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    answers = [
        api.post("/v1/datasets", files={"file": ("a", b"x\n" + b"1\n" * 200_000)}),
        api.post("/v1/datasets", content=endless(part), headers=form),
        api.post("/v1/datasets", json={"rows": [{"x": 1}] * 30_000}),
        api.post("/v1/fits", content=endless(b"["), headers=JSON),
        api.post("/v1/fits", content=endless(part), headers=form),
        api.post("/v1/fits", content=b"[" * 90_000 + b"]" * 90_000, headers=JSON),
    ]
    assert [refusal(answer) for answer in answers] == [(413, "too_large")] * 6


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        ("y ~ " + "x + " * 6000 + "x", "20,000"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "60"),
        (f"y ~ ({'+'.join(LETTERS)})^20", "50,000"),
        ("y ~ .^20", "50,000"),
        ("y ~ s(x, k=101)", "100"),
    ],
    ids=["length", "nesting", "terms", "dot", "basis"],
)
def test_formulas_past_a_limit_are_refused_with_the_limit(api, formula, limit):
    answer = api.submit(api.upload(numbers(30)), formula, wait=0)
    assert (answer.status_code, limit in answer.json()["detail"]) == (422, True)


def test_a_list_far_past_its_limit_is_refused_before_it_is_parsed(api):
    answer = api.post("/v1/fits/batch", content=b'{"models": [' + b'{"{": 1},' * 200, headers=JSON)
    assert (refusal(answer), answer.json()["errors"][0]["pointer"]) == ((422, "too_large"), "/models")


@pytest.mark.parametrize("ending", [b"", gzip.compress(b"2\n")], ids=["stated", "understated"])
def test_a_file_that_unpacks_past_the_limit_is_refused(api, ending):
    content = gzip.compress(b"x\n" + b"1\n" * 200_000) + ending
    assert refusal(api.post("/v1/datasets", files={"file": ("a", content)})) == (422, "too_large")


def test_too_many_columns_are_refused(api):
    wide = parquet_bytes(numbers(2, [f"x{at}" for at in range(41)]))
    assert api.post("/v1/datasets", files={"file": ("wide", wide)}).status_code in (413, 422)


def test_a_full_queue_refuses_new_jobs_and_counts_a_batch_once(api):
    dataset, model = api.upload(numbers(30)), {"kind": "regression", "formula": "y ~ x"}
    batch, key = {"dataset_id": dataset["id"], "models": [model] * 5}, {"Idempotency-Key": "one"}
    assert refusal(api.post("/v1/fits/batch", json={**batch, "models": [model] * 6})) == (422, "too_large")
    first = api.post("/v1/fits/batch", json=batch, headers=key).json()
    assert [api.submit(dataset, model, wait=0).status_code for _ in range(3)] == [202, 202, 429]
    assert api.post("/v1/fits/batch", json=batch, headers=key).json()["id"] == first["id"]
    api.post(f"/v1/fits/{first['id']}/cancel")
    assert api.submit(dataset, model, wait=0).status_code == 202


def test_a_full_project_stores_nothing_more_until_it_deletes(limited, api):
    upload = {"file": ("table", parquet_bytes(numbers(1200)))}
    first = api.post("/v1/datasets", files=upload).json()
    files = set((limited.folder / "files").rglob("*"))
    assert refusal(api.post("/v1/datasets", files=upload)) == (413, "storage_limit")
    assert set((limited.folder / "files").rglob("*")) == files
    api.delete(f"/v1/datasets/{first['id']}")
    assert api.post("/v1/datasets", files=upload).status_code == 201


def test_a_project_that_asks_too_often_is_told_when_to_return(limited, api):
    refused = next(answer for answer in (api.get("/v1/fits") for _ in range(5000)) if answer.status_code != 200)
    assert (refusal(refused), refused.headers["retry-after"]) == ((429, "rate_limit"), "1")
    assert limited.api.get("/v1/fits").status_code == 200


def test_the_rate_limit_refills_evenly_and_holds_one_minute():
    limit = RateLimit(per_minute=2)
    for moment in (0, 0, 30, 1000, 1000):
        limit.take("project", moment)
    with pytest.raises(TooManyError, match="in 29 s"):
        limit.take("project", 1001)


def depth_of(value):
    items = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, items), default=0) if isinstance(value, dict | list) else 0


_TEXT = st.text('\\"[]{}a', max_size=5)


@given(st.recursive(_TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3)))
def test_depth_ignores_brackets_in_strings(value):
    assert json_shape(json.dumps(value).encode())[0] == depth_of(value)


def test_a_fit_is_gone_once_it_expires(limited, api):
    dataset, now = api.upload(numbers(30)), datetime.now(UTC)
    assert api.submit(dataset, "y ~ x", wait=0, expires_at=now.isoformat()).status_code == 422

    def accepted():
        soon = datetime.now(UTC) + timedelta(seconds=2)
        return api.submit(dataset, "y ~ x", wait=0, expires_at=soon.isoformat()).json().get("id")

    fit_id = eventually(accepted)
    assert api.get(f"/v1/fits/{fit_id}?wait=300").status_code == 404
    assert api.delete(f"/v1/datasets/{dataset['id']}").status_code == 204


def test_only_the_listed_origin_may_call(limited):
    def allowed(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST", "Authorization": ""}
        return limited.api.options("/v1/fits", headers=headers).headers.get("access-control-allow-origin")

    assert [allowed(ORIGIN), allowed("https://example.com")] == [ORIGIN, None]


def test_logs_tie_requests_to_jobs_and_hold_no_key(limited, api):
    key = api.headers["authorization"].split()[1]
    for secret in (key, ADMIN_KEY):
        api.get(f"/v1/fits/{secret}?key={secret}", headers={"X-Request-ID": secret})
    answer = api.submit(api.upload(numbers(30)), "y ~ x", wait=0)
    request_id = answer.headers["x-request-id"]
    eventually(lambda: limited.log.find("request", request_id=request_id, status=202))
    assert limited.log.find("job submitted", request_id=request_id, job_id=answer.json()["id"])
    assert len(limited.log.records) == len(limited.log.lines)
    assert [line for line in limited.log.lines if key in line or ADMIN_KEY in line] == []
