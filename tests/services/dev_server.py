"""A dev server for the tests: `dev_server.py PORT`. It notes each request in requests.log."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def note(line: str) -> None:
    with Path("requests.log").open("a") as log:
        log.write(line + "\n")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/health":
            self.answer(404 if Path("healthy").exists() else 503)
            return
        note(self.path)
        if self.path == "/hang":
            self.rfile.read(1)
            note("hung up")
        else:
            self.answer(302 if self.path == "/moved" else 200)

    def answer(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Location", "/followed")
        self.end_headers()


print("listening", flush=True)
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
