import subprocess

from examples.example import DATA_FOLDER
from tests.support.data import dataset
from tests.support.faults import family, have_ended
from tests.support.servers import eventually
from tests.support.service import RunningService

MOTORCYCLE = DATA_FOLDER / "mcycle.csv"


def run(service, *arguments):
    process = service.spawn(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return process.communicate(timeout=300)[0], process.returncode


def test_fit_uses_the_running_service(service):
    output, status = run(service, "fit", MOTORCYCLE, "accel ~ s(times, k=17)")
    assert (status, "s(times)" in output) == (0, True)
    assert service.api.get("/v1/fits").json()["items"][0]["model"]["formula"] == "accel ~ s(times, k=17)"
    output, status = run(service, "fit", MOTORCYCLE, "accel ~ tmies")
    assert (status, "Did you mean 'times'" in output) == (1, True)


def test_fit_takes_a_projects_key_and_options_for_the_file(service, tmp_path):
    (table := tmp_path / "table.csv").write_text("x;y\n1.234;1\n2.500;3\n3.125;2\n")
    elsewhere = RunningService(tmp_path, admin_key="")
    with service.client_of("terminal") as client:
        elsewhere.environment["FITWRIGHT_KEY"] = client.headers["authorization"].split()[1]
        output, status = run(elsewhere, "fit", table, "y ~ x", "--url", service.url, "--options", '{"decimal": ","}')
        assert (status, "Note: Thousands separators were removed in: 'x'." in output) == (0, True)
        assert client.get("/v1/datasets").json()["items"][0]["columns"][0]["maximum"] == 3125


def test_fit_starts_a_temporary_service(tmp_path):
    output, status = run(RunningService(tmp_path), "fit", MOTORCYCLE, "accel ~ times")
    assert (status, "(Intercept)" in output) == (0, True)


def test_a_restored_backup_runs_its_jobs_and_ctrl_c_leaves_no_process(tmp_path):
    with RunningService(tmp_path / "old", workers=0) as service:
        table = service.api.upload(dataset("mcycle"))
        waiting, unwanted = (service.api.submit(table, "accel ~ s(times)", wait=0).json() for _ in range(2))
        assert service.api.post(f"/v1/fits/{unwanted['id']}/cancel").json()["status"] == "cancelled"
        assert run(service, "backup", tmp_path / "backup.zip")[1] == 0
    restored = RunningService(tmp_path / "new", workers=1)
    assert run(restored, "restore", tmp_path / "backup.zip") == ("Restored. Datasets: 1; jobs: 2; files: 1.\n", 0)
    with restored as service:
        assert service.api.get(f"/v1/fits/{waiting['id']}?wait=300").json()["status"] == "succeeded"
        assert service.api.get(f"/v1/fits/{unwanted['id']}").json()["status"] == "cancelled"
        everyone = family(service.process)
    assert eventually(lambda: have_ended(everyone))


def test_keys_are_made_listed_and_revoked(service):
    made, _ = run(service, "keys", "create", "--project", "bench", "--scope", "read")
    key_id, secret = made.split()[0], made.split()[-1]
    with service.client(secret) as client:
        assert client.get("/v1/fits").status_code == 200
        assert run(service, "keys", "list", "--project", "bench")[0].split()[:3] == [key_id, "bench", "read"]
        assert run(service, "keys", "revoke", key_id) == ("", 0)
        assert client.get("/v1/fits").status_code == 401


def test_a_wrong_setting_is_named(tmp_path):
    output, status = run(RunningService(tmp_path, max_columns="many"), "serve", "--port", "0")
    assert (status, output.startswith("FITWRIGHT_MAX_COLUMNS: ")) == (1, True)
