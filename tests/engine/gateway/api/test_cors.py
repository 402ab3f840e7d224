import pytest

from intent.cluster.schema import Cluster

PAGE = "https://chat.example.com"
ASKS = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-setpoint-class"}


@pytest.mark.parametrize("named", [PAGE, "*"])
async def test_a_named_origin_may_ask_and_read_answers_streams_and_errors(start, named):
    rig = await start("both", cors_origins=[named])
    rig.says("a")
    preflight = await rig.http.options("/v1/chat/completions", headers={"Origin": PAGE, **ASKS})
    assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (204, named)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,x-setpoint-class"
    for body, status in ({"prompt": "a"}, 200), ({"prompt": "a", "stream": True}, 200), ({}, 400):
        response = await rig.http.post("/v1/completions", json=body, headers={"Origin": PAGE})
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, named)


@pytest.mark.parametrize("named", [[], [PAGE]])
async def test_another_origin_is_told_where_to_be_named_and_can_read_nothing(start, named):
    rig, origin = await start("both", cors_origins=named), {"Origin": PAGE + ".other.example"}
    preflight = await rig.http.options("/v1/completions", headers=origin | ASKS)
    assert (preflight.status, "corsOrigins" in await preflight.text()) == (403, True)
    for response in preflight, await rig.http.get("/v1/models", headers=origin):
        assert "Access-Control-Allow-Origin" not in response.headers


def test_an_origin_is_read_as_a_browser_sends_it():
    written = ["HTTPS://Chat.Example.com:443/", "http://localhost:8080", "http://[::1]:80", "*"]
    expected = (PAGE, "http://localhost:8080", "http://[::1]", "*")
    assert Cluster.model_validate({"corsOrigins": written}).cors_origins == expected
    for wrong in "chat.example.com", PAGE + "/app", "https://*.example.com":
        with pytest.raises(ValueError, match="is not an origin"):
            Cluster.model_validate({"corsOrigins": [wrong]})
