"""`tensorglass serve` in a fresh process, on a free port of the loopback."""

import http.client
import json
import re
import subprocess
import time
from contextlib import closing, contextmanager

from support.command_line import command

KEY = "a-key"


class Server:
    def __init__(self, process, port):
        self.process, self.port = process, port

    def send(self, path, body=None, headers=None):
        """The connection, on which the response is yet to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(
            "GET" if body is None else "POST", path, content, {"Authorization": f"Bearer {KEY}"} | (headers or {})
        )
        return connection

    def ask(self, *request):
        with closing(self.send(*request)) as connection:
            response = connection.getresponse()
            is_json = response.headers["Content-Type"] == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def metric(self, name):
        return float(re.search(f"^tensorglass_{re.escape(name)} (.*)", self.ask("/metrics")[1], re.MULTILINE)[1])

    def wait_for(self, name, value):
        deadline = time.monotonic() + 60
        while self.metric(name) != value:
            assert time.monotonic() < deadline, f"{name} is {self.metric(name)}"
            time.sleep(0.01)


@contextmanager
def serving(*arguments):
    arguments = command("serve", *arguments, "--port", 0, "--api-key", KEY)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if not line.startswith("note:"))
            assert line.startswith("serving on http://127.0.0.1:"), line
            yield Server(process, int(line.rpartition(":")[2]))
            process.terminate()
            assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
        finally:
            process.kill()
