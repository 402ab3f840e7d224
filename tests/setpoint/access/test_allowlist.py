import pytest

from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.access.allowlist import Allowlist


def sending(variable, url):
    return Cluster(workers=[{"name": "w", "engine": "openai", "url": url, "apiKeyEnv": variable}])


def test_a_variable_goes_only_to_the_url_that_the_file_or_an_option_gave_it(tmp_path):
    allowed = Allowlist.of_options(["B=http://b.invalid/v1/"], []).including(sending("A", "http://a.invalid"))
    allowed.check(sending("A", "http://a.invalid/"), tmp_path)
    allowed.check(sending("B", "http://b.invalid/v1"), tmp_path)
    for variable, url in [("A", "http://b.invalid/v1"), ("B", "http://b.invalid"), ("HOME", "http://a.invalid")]:
        with pytest.raises(InputError, match=f"may not send the variable {variable}"):
            allowed.check(sending(variable, url), tmp_path)


@pytest.mark.parametrize("key", ["model", "qualityText", "diskTierPath"])
def test_a_path_must_lead_into_an_allowed_folder_and_not_into_the_state(tmp_path, monkeypatch, key):
    models = tmp_path / "models"
    for folder in (models / "state", tmp_path / "models-private/one"):
        folder.mkdir(parents=True)
    (models / "link").symlink_to(tmp_path / "models-private")
    monkeypatch.chdir(tmp_path)
    allowed = Allowlist.of_options([], [models])
    allowed.check(Cluster.model_validate({key: str(models / "new")}), models / "state")
    for path in ["models-private/one", models / "../models-private", models / "link/one", models / "state/token"]:
        with pytest.raises(InputError, match="in no allowed folder"):
            allowed.check(Cluster.model_validate({key: str(path)}), models / "state")


def test_a_hub_name_needs_no_folder(tmp_path):
    assert Allowlist().check(Cluster(model="org/model"), tmp_path) is None


def test_a_model_that_no_worker_loads_needs_an_allowed_folder_too(tmp_path):
    with pytest.raises(InputError, match="in no allowed folder"):
        Allowlist.of_options([], []).check(Cluster(workers=[], model=str(tmp_path / "a.gguf")), tmp_path / "state")
