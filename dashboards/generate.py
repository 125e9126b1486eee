"""Write the dashboards' JSON."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import agent_activity, cost, forecast_quality, live_turns


def files() -> dict[Path, str]:
    boards = [module.dashboard().build() for module in (live_turns, cost, forecast_quality, agent_activity)]
    encode = JSONEncoder(sort_keys=True, indent=2).encode
    return {Path(__file__).with_name(f"{each.uid.removeprefix('cvp-')}.json"): encode(each) + "\n" for each in boards}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
