"""The manual's examples, so that tests run them as they are printed."""

import os
import re
import select
import subprocess
from pathlib import Path
from typing import NamedTuple

from harness import EXECUTABLES, MARK, PATIENCE, Fleet, wait_until
from peers import ROOT


class Block(NamedTuple):
    introduction: str
    language: str
    text: str


def example(file: str, language: str, word: str) -> str:
    """The one block of this language that has the word."""
    blocks = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / file).read_text())
    [block] = [block for block in blocks if word in block]
    return block


def blocks(file: str, heading: str | None = None) -> list[Block]:
    """Those of a page, or of one `##` section of it, in order."""
    text = (ROOT / "docs" / file).read_text()
    if heading:
        [text] = re.findall(rf"(?ms)^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", text)
    return [Block(*parts) for parts in re.findall(r"(?ms)(.*?)^```(\w+)\n(.*?)^```", text)]


def commands(block: Block) -> list[tuple[str, str]]:
    """Each command of a `console` or `sh` block, with the output that is shown for it."""
    if block.language == "console":
        return re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text)
    return [(command, "…") for command in re.findall(r"(?m)^((?:.*\\\n)*.+)", block.text)]


def is_shown_as(output: str, shown: str) -> bool:
    """In `shown`, an ellipsis stands for any text. Spacing does not count."""
    output, shown = ("".join(text.split()) for text in (output, shown))
    return bool(re.fullmatch(".*".join(map(re.escape, re.split("…+", shown))), output))


class Reader(Fleet):
    """Someone who follows the manual in one shell, on a computer that is a folder.

    `swaps` maps what the manual prints to what a test must use instead, such as a free port.
    `programs` is a folder of further programs that they have installed.
    """

    def __init__(self, home: Path, swaps: dict[str, str], programs: Path | None = None):
        home.mkdir(exist_ok=True)
        path = os.pathsep.join(str(it) for it in (EXECUTABLES, programs, os.environ["PATH"]) if it)
        super().__init__(home, {"PATH": path})
        # Clients start servers without XDG_STATE_HOME, so only a home of its own keeps the test apart.
        self.environment["HOME"] = str(home)
        del self.environment["XDG_STATE_HOME"]
        self.home, self.swaps = home, swaps
        pipe = subprocess.PIPE
        self.shell = subprocess.Popen(
            ["bash"], cwd=home, env=self.environment, stdin=pipe, stdout=pipe, text=True
        )
        self.children = [self.shell]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.run("logs", check=False))
        self.kill()
        for child in self.children:
            child.communicate()

    def swapped(self, text: str) -> str:
        for printed, used in self.swaps.items():
            text = text.replace(printed, used)
        addresses = set(re.findall(r"\d+\.\d+\.\d+\.\d+", re.sub(r" # .*", "", text)))
        assert addresses <= {"127.0.0.1"}, f"a test must swap {addresses} for loopback"
        return text

    def type(self, command: str) -> tuple[int, str]:
        """Gives the exit status, and all that the terminal would show."""
        screen = self.home / ".screen"
        line = f'{{ {self.swapped(command)}\n}} </dev/null >"{screen}" 2>&1; echo "$? $PWD"'
        print(line, file=self.shell.stdin, flush=True)
        assert select.select([self.shell.stdout], [], [], 3 * PATIENCE)[0], f"{command} does not end"
        status, _, folder = self.shell.stdout.readline().rstrip("\n").partition(" ")
        self.folder = Path(folder)
        output = screen.read_text()
        screen.unlink()
        print(f"$ {command}\n{output}", end="")
        return int(status), output

    def save(self, name: str, text: str):
        (self.folder / name).write_text(self.swapped(text))

    def follow(self, *blocks: Block) -> str:
        """Saves each file, runs each command and checks what it prints. Gives all that they printed.

        A YAML block is saved under the last name in the prose before it. A command must succeed, unless it
        has the comment `# fails`.
        """
        printed = ""
        for block in blocks:
            if block.language == "yaml":
                self.save(re.findall(r"`(\S+\.yaml)`", block.introduction)[-1], block.text)
                continue
            assert block.language in ("sh", "console"), block
            for command, shown in commands(block):
                status, output = self.type(command)
                output = re.sub(r"(?m)^fleet: progress .*\n", "", output)
                assert is_shown_as(output, self.swapped(shown)), f"{command} printed:\n{output}"
                assert (status != 0) == ("# fails" in command), f"{command} exited with {status}:\n{output}"
                printed += output
                if command == "fleet init":
                    self.save("fleet.yaml", (self.folder / "fleet.yaml").read_text())
                elif command == "fleet up -d":
                    self.await_devices()
        return printed

    def await_devices(self):
        """They are online before a person has typed the next command. The map has none."""

        def devices() -> set[str]:
            return {robot["device"] for robot in self.status()["robots"] if robot["name"] != "site"}

        wait_until(lambda: devices() <= {"online"}, "the devices are online")

    def launch(self, *command: str) -> str:
        """Starts a simulator as in another terminal, and gives the address that it prints."""
        process = subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)
        self.children.append(process)
        return process.stdout.readline().strip()

    def as_an_app_starts(self, server: dict) -> dict:
        """An entry of a client's settings. Apps start it in another folder, and with a bare PATH."""
        bare = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), MARK: self.environment[MARK]}
        return {
            "command": server["command"],
            "args": server["args"],
            "cwd": "/",
            "env": bare | server.get("env", {}),
        }
