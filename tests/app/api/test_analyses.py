import json

import polars as pl
import pyreadstat
import pytest

from core import catalogue
from core.progress import Run
from tests.support.data import TEST_DATA, dataset


def analyse(api, fits, analysis, **fields):
    request = {"fit_ids": [fit["id"] for fit in fits], "analysis": analysis, **fields}
    return api.post("/v1/analyses?wait=300", json=request)


@pytest.fixture(scope="module")
def births(api):
    return api.upload(dataset("birthwt"))


def test_an_analysis_has_the_life_cycle_and_results_of_a_fit(api, births):
    fits = [api.fit(births, "bwt ~ age + smoke") for _ in range(2)]
    answer = analyse(api, fits, {"kind": "pool"}, name="<script>alert(1)</script>", labels={"study": "a"})
    assert answer.status_code == 201, answer.text
    job, url = answer.json(), answer.headers["Location"]
    assert (job["status"], job["fit_ids"]) == ("succeeded", [fit["id"] for fit in fits])
    assert api.get(url).json() == job
    assert api.get("/v1/analyses", params={"fit_id": fits[1]["id"], "label": "study=a"}).json()["items"] == [job]
    assert api.get("/v1/analyses", params={"fit_id": "fit_%"}).json()["items"] == []
    assert api.get(f"{url}/tables/coefficients").json()["total"] == 3
    assert "smoke" in api.get(f"{url}/summary").text
    assert api.get(f"{url}/events").text.startswith("data: ")
    assert api.get(f"{url}/plots/coefficients").json()["$schema"].endswith("vega-lite/v6.json")
    assert api.get(f"{url}/plots/coefficients?format=svg").text.startswith("<svg")
    assert api.get(f"{url}/plots/coefficients?format=png").content.startswith(b"\x89PNG")
    assert api.get(f"{url}/plots/nothing").status_code == 404
    report = api.get(f"{url}/report").text
    assert "<script" not in report
    assert births["sha256"] in report
    assert api.get(f"/v1/fits/{job['id']}/report").status_code == 404
    assert api.delete(url).status_code == 204
    assert api.get(url).status_code == 404


@pytest.mark.parametrize("count", [20, 6000], ids=["few enough to run in place", "in child jobs"])
def test_replicates_give_the_librarys_answer(api, births, count):
    fit, asked = api.fit(births, "bwt ~ age + smoke"), {"kind": "bootstrap", "replicates": count, "cluster": "lwt"}
    job = analyse(api, [fit], asked, seed=5).json()
    assert job["result"]["statistics"] == {"n_replicates": count, "n_failed": 0}
    alone = catalogue.analyse(asked, catalogue.finished_fit(fit["model"], dataset("birthwt")), run=Run(5))
    assert (
        api.get(f"/v1/analyses/{job['id']}/tables/coefficients").json()["rows"]
        == alone.tables["coefficients"].to_dicts()
    )


def test_a_whole_dataset_is_predicted_and_downloaded(api, births):
    fit, new = api.fit(births, "bwt ~ age"), api.upload(pl.DataFrame({"other": ["a", "b"], "age": [None, 20]}))
    job = analyse(api, [fit], {"kind": "predict", "dataset_id": new["id"]}).json()
    table = pl.read_csv(api.get(f"/v1/analyses/{job['id']}/tables/predictions?format=csv").content)
    assert table["estimate"].to_list() == [
        None,
        pytest.approx(api.predict(fit, [{"age": 20}]).json()["rows"][0]["estimate"]),
    ]
    assert table["prediction_lower"][1] < table["lower"][1]
    assert api.delete(f"/v1/datasets/{new['id']}").status_code == 409


def test_a_code_for_refused_is_not_predicted_for(api, births, tmp_path):
    labels = {"age": {99: "refused"}}
    pyreadstat.write_sav(pl.DataFrame({"age": [20, 99], "lwt": 120}), tmp_path / "new", variable_value_labels=labels)
    new = {"dataset_id": api.upload((tmp_path / "new").read_bytes())["id"]}
    by_age, by_weight = (api.fit(births, f"bwt ~ {name}") for name in ("age", "lwt"))
    for answer in (api.predict(by_age, None, **new), analyse(api, [by_age], {"kind": "predict", **new})):
        assert (answer.status_code, "99 = refused" in answer.json()["detail"]) == (422, True)
    assert api.predict(by_weight, None, **new).status_code == 200


def test_a_fit_has_diagnostics_plots_and_a_report(api, births):
    url = f"/v1/fits/{api.fit(births, 'bwt ~ s(age, k=5) + smoke')['id']}"
    checks = {check["name"]: check for check in api.get(f"{url}/diagnostics").json()["checks"]}
    assert (checks["convergence"]["status"], checks["autocorrelation"]["status"]) == ("ok", "not_checked")
    report = api.get(f"{url}/report")
    assert report.text.count('src="data:image/svg+xml') == len(api.get(url).json()["result"]["plots"]) == 6
    assert checks["nonlinearity"]["message"] in report.text
    assert "script" not in report.headers["Content-Security-Policy"]
    job = analyse(api, [api.get(url).json()], {"kind": "diagnose", "time": "lwt"}).json()
    again = {check["name"]: check for check in api.get(f"/v1/analyses/{job['id']}/diagnostics").json()["checks"]}
    assert again.pop("autocorrelation")["p_value"] > 0
    assert again == {name: check for name, check in checks.items() if name != "autocorrelation"}


@pytest.mark.parametrize(
    ("analysis", "pointer", "words"),
    [
        ({"kind": "envelope"}, "/analysis/kind", "Those it can have: 'anova', 'bootstrap'"),
        ({"kind": "pool"}, "/fit_ids", "takes 2 to 200 fits"),
        ({"kind": "marginal_means", "terms": ["smok"]}, "/analysis/terms", "Did you mean 'smoke'"),
        ({"kind": "cross_validation", "group": "nothing"}, "/analysis/group", "no column"),
        ({"kind": "bootstrap", "replicates": 10**6}, "/analysis", "the limit is 100,000"),
        ({"kind": "anova", "types": 3}, "/analysis/types", "Did you mean 'type'"),
    ],
)
def test_refusals_at_submission(api, births, analysis, pointer, words):
    answer = analyse(
        api, [api.fit(births, {"kind": "regression", "formula": "ftv ~ smoke", "family": "quasipoisson"})], analysis
    )
    assert (answer.status_code, answer.json()["errors"][0]["pointer"]) == (422, pointer)
    assert words in answer.json()["detail"]


def test_a_batch_has_a_report_and_no_analyses(api, births):
    request = {"dataset_id": births["id"], "model": {"kind": "regression", "formula": "bwt ~ age"}, "by": "race"}
    batch = api.post("/v1/fits/batch?wait=300", json=request).raise_for_status().json()
    assert "data:image/svg+xml" in api.get(f"/v1/fits/{batch['id']}/report").text
    assert api.get(f"/v1/fits/{batch['id']}/analysis_kinds").json() == {"kinds": []}
    assert analyse(api, [batch], {"kind": "anova"}).status_code == 422


@pytest.mark.parametrize("name", ["trial_contrasts", "logit_type_2", "logit_slopes"])
def test_rs_answers_come_through_the_service(api, name):
    case = json.loads((TEST_DATA / "analyses/answers.json").read_text())["cases"][name]
    job = analyse(api, [api.fit(api.upload(dataset(case["data"])), case["model"])], case["analysis"]).json()
    rows = api.get(f"/v1/analyses/{job['id']}/tables/{case['table']}").json()["rows"]
    assert [row["p_value"] for row in rows] == pytest.approx(case["expected"]["p_value"], abs=1e-3)


def test_a_joint_fit_predicts_a_dataset_that_holds_the_hazards_covariates(api):
    fit = api.post("/v1/examples/liver_bilirubin/run?wait=300").json()
    rows = [{"year": 0, "bili": 1.1, "sex": "f", "age": 50}, {"year": 2, "bili": 3.0, "sex": "f", "age": 50}]
    asked = {"type": "survival", "times": [5]}
    job = analyse(api, [fit], {"kind": "predict", "dataset_id": api.upload(pl.DataFrame(rows))["id"], **asked}).json()
    assert job["status"] == "succeeded", job
    direct = api.post(f"/v1/fits/{fit['id']}/predictions", json={"rows": rows, **asked}).json()["rows"]
    found = api.get(f"/v1/analyses/{job['id']}/tables/predictions").json()["rows"]
    assert [row["estimate"] for row in found] == pytest.approx([direct[0]["estimate"]])
