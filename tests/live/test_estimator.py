import json

import pytest

from cvp_exporter.settings import EstimateSettings
from tests.support.logs import Log
from tests.support.programs import until
from tests.support.sink import Local


@pytest.mark.parametrize(("model", "thinking"), [("deepseek-flash", {"type": "disabled"}), ("gpt-5-nano", None)])
def test_only_deepseek_is_told_not_to_think(rig, model, thinking):
    requests = []
    with Local(lambda path, headers, body: requests.append(json.loads(body)) or (500, {}, b"")) as llm:
        rig.start(estimate=EstimateSettings(llm.url, model))
        Log(rig.home, now_ms=rig.now_ms).start()
        until(lambda: rig.wait(1).scrape()("cvp_llm_estimate_requests_total", outcome="failed"))
    assert [request.get("thinking") for request in requests] == [thinking]
