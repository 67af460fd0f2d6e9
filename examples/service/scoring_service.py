"""A scoring service that needs only sourceward-serving and LightGBM.

    python scoring_service.py adapter.json model.txt 8000

POST a row, or a list of rows, as JSON. The adapter is loaded again when its file is replaced, so
it can be the adapter.json of a deployment.
"""

import json
import sys
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import lightgbm

import sourceward as sw

MAX_BYTES = 10_000_000
adapter_file, model_file, port = sys.argv[1:]
model = lightgbm.Booster(model_file=model_file)


@lru_cache(maxsize=1)
def loaded(_modified):
    return sw.load(adapter_file, model=model)


def in_service():
    return loaded(Path(adapter_file).stat().st_mtime_ns)


class Scoring(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            size = min(int(self.headers.get("Content-Length", 0)), MAX_BYTES)
            rows = json.loads(self.rfile.read(max(size, 0)))
            status, answer = 200, {"predictions": in_service().predict(rows).tolist()}
        except (ValueError, sw.SourcewardError) as error:
            status, answer = 400, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


in_service()  # Another model, or a damaged file, stops the service before it starts.
server = ThreadingHTTPServer(("127.0.0.1", int(port)), Scoring)
print(f"Listening on port {server.server_port}", flush=True)
server.serve_forever()
