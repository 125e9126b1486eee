"""Print the alerts that Alertmanager sends. Usage: webhook.py HOST PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        for alert in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]:
            notes = alert["annotations"]
            print(
                alert["status"],
                alert["labels"]["alertname"],
                ascii(notes["description"]),
                notes["runbook_url"],
                flush=True,
            )
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
