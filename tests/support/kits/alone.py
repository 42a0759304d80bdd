"""A Python robot with no fleet, spoken to line by line."""

import itertools
import json
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from harness import PATIENCE, base_environment, wait_until
from kits.verify import WITH_THE_KIT


class Alone:
    def __init__(self, command: list, folder: Path | None = None, **environment: str):
        pipe = subprocess.PIPE
        environment = base_environment() | WITH_THE_KIT | environment
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
        )
        self.ids, self.output, self.log = itertools.count(1), [], []
        self.readers = [
            threading.Thread(
                target=lambda it=it, into=into: [into.append(line.decode().rstrip()) for line in it]
            )
            for it, into in [(self.process.stdout, self.output), (self.process.stderr, self.log)]
        ]
        for reader in self.readers:
            reader.start()

    def __enter__(self):
        try:
            client = {"name": "test", "version": "1"}
            self.greeting = self.ask(
                "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
            )
            self.notify("notifications/initialized")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.exit_status()
        print(*self.log, sep="\n")

    def write(self, text: str):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def notify(self, method: str, **params):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}) + "\n")

    def send(self, method: str, **params) -> int:
        id = next(self.ids)
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n")
        return id

    def messages(self) -> list[dict]:
        return [json.loads(line) for line in self.output]

    def answer_to(self, id: int) -> dict | None:
        return next((message for message in self.messages() if message.get("id") == id), None)

    def result(self, id: int) -> dict:
        return wait_until(lambda: self.answer_to(id), f"request {id} is answered")["result"]

    def ask(self, method: str, **params) -> dict:
        return self.result(self.send(method, **params))

    def begin(self, tool: str, /, _meta: dict | None = None, **arguments) -> int:
        return self.send("tools/call", name=tool, arguments=arguments, _meta=_meta or {})

    def call(self, tool: str, /, **arguments) -> dict:
        return self.result(self.begin(tool, **arguments))

    def ok(self, tool: str, /, **arguments) -> dict:
        result = self.call(tool, **arguments)
        assert not result.get("isError"), result
        return result

    def commands(self) -> list[str]:
        """What the test's device has been told."""
        return [line.removeprefix("device: ") for line in self.log if line.startswith("device: ")]

    def await_commands(self, *commands: str):
        wait_until(lambda: len(self.commands()) >= len(commands), f"the device has heard {commands}")
        assert self.commands()[: len(commands)] == list(commands)

    def exit_status(self) -> int:
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        status = self.process.wait(PATIENCE)
        for reader in self.readers:
            reader.join()
        return status


def failure_of(result: dict) -> tuple[str | None, str]:
    """The delivery and the message."""
    assert result["isError"], result
    return result.get("_meta", {}).get("fleet/delivery"), result["structuredContent"]["message"]
