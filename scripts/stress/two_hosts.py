"""Train across two network namespaces, lose a worker, and resume in one process.

    sudo python scripts/stress/two_hosts.py [--victim 0|1] [--fault kill|unplug]

The namespaces, and the virtual cable between them, are made here and removed again. They have no
route to any other network. Needs Linux, root and iproute2.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

QLSTM = [sys.executable, "-m", "qlstm_jax"]
ADDRESSES = "10.0.0.1", "10.0.0.2"
# The language model has the most to lose: it carries state from batch to batch.
SETTINGS = "--hidden-size 8 --qubits 2 --batch-size 7 --dropout 0.2 --learning-rate 0.005"
FLAGS = [*SETTINGS.split(), "--schedule", "constant", "--checkpoint-every", "5", "--json"]


def ip(*words: str) -> str:
    return subprocess.run(["ip", *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def pids(host: str) -> list[int]:
    return [int(pid) for pid in ip("netns", "pids", host).split()]


def remove(host: str) -> None:
    for pid in pids(host):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    ip("netns", "delete", host)


@contextmanager
def two_hosts() -> Iterator[list[str]]:
    """The names of two new namespaces, joined by a link that each calls ``cable``."""
    hosts = [f"qlstm-{os.getpid()}-{number}" for number in (0, 1)]
    with ExitStack() as stack:
        for host in hosts:
            ip("netns", "add", host)
            stack.callback(remove, host)
        ip(*f"-n {hosts[0]} link add cable type veth peer name cable netns {hosts[1]}".split())
        for host, address in zip(hosts, ADDRESSES, strict=True):
            ip("-n", host, "address", "add", f"{address}/24", "dev", "cable")
            for link in ("lo", "cable"):
                ip("-n", host, "link", "set", link, "up")
        yield hosts


def require(holds: object, claim: str) -> None:
    print("ok    " if holds else "FAILED", claim, flush=True)
    if not holds:
        sys.exit(1)


def history(run: Path) -> list[dict]:
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def train_and_fail(root: Path, text: Path, victim: int, fault: str) -> Path:
    """Each host works in a folder of its own, as if they shared no file system."""
    homes, commands = [root / "host0", root / "host1"], []
    with two_hosts() as hosts:
        for number, (host, home) in enumerate(zip(hosts, homes, strict=True)):
            home.mkdir()
            team = f"--coordinator {ADDRESSES[0]}:7070 --processes 2 --process-id {number}"
            train = ["train", "lm", text, "--out", "run", "--epochs", "10000", *FLAGS]
            command = ["ip", "netns", "exec", host, *QLSTM, *train, *team.split()]
            with (root / f"{number}.log").open("w") as log:
                commands.append(subprocess.Popen(command, cwd=home, stdout=log, stderr=log))
        run, deadline = homes[0] / "run", time.monotonic() + 300
        while len(history(run)) < 2 and time.monotonic() < deadline:
            if any(command.poll() is not None for command in commands):
                break
            time.sleep(0.05)
        print(*((root / f"{number}.log").read_text() for number in (0, 1)), sep="", end="")
        require(len(history(run)) >= 2, "the hosts train together")
        require(not (root / "1.log").read_text(), "process 1 prints nothing")
        require(not any(homes[1].iterdir()), "process 1 writes nothing")

        time.sleep(0.2)
        if fault == "unplug":
            ip("-n", hosts[victim], "link", "set", "cable", "down")
        else:
            (worker,) = set(pids(hosts[victim])) - {commands[victim].pid}
            os.kill(worker, signal.SIGKILL)
        start = time.monotonic()
        statuses = [command.wait(120) for command in commands]
        seconds = time.monotonic() - start
        for number in (0, 1):
            print(f"host {number}:", (root / f"{number}.log").read_text().splitlines()[-1])
        require(seconds < 60, f"both commands stop {seconds:.1f} s after the fault")
        require(statuses == [1, 1], f"their statuses are {statuses}")
        require(not any(map(pids, hosts)), "no process is left")
    return run


def qlstm(*words: object) -> dict:
    done = subprocess.run([*QLSTM, *map(str, words)], capture_output=True, text=True)
    require(done.returncode == 0, f"qlstm {words[0]} in one process{done.stderr * done.returncode}")
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--victim", type=int, choices=[0, 1], default=1, help="default: 1")
    parser.add_argument("--fault", choices=["kill", "unplug"], default="kill", help="default: kill")
    options = parser.parse_args()
    if sys.platform != "linux" or os.geteuid():
        sys.exit("two_hosts: making network namespaces needs root on Linux")
    with tempfile.TemporaryDirectory() as folder:
        root, words = Path(folder), ["gate", "wire", "state", "angle", "layer", "qubit"]
        text = root / "text.txt"
        text.write_text(" ".join(random.Random(0).choices(words, k=1500)))
        run = train_and_fail(root, text, options.victim, options.fault)

        epochs = len(history(run)) + 2
        qlstm("resume", run, "--epochs", epochs, "--json")
        qlstm("train", "lm", text, "--out", root / "alone", "--epochs", epochs, *FLAGS)
        pairs = list(zip(history(run), history(root / "alone"), strict=True))
        gap = max(abs(a[key] - b[key]) for a, b in pairs for key in ("train_loss", "val_loss"))
        require(gap < 1e-4, f"{epochs} epochs' losses are within {gap:.0e} of an unbroken run's")


if __name__ == "__main__":
    main()
