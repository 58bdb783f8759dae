"""Finds the programs that the benchmark needs, and installs the peers on first use."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks import PEERS, SCRATCH, BenchmarkError

RELEASED = "61dc1b5"  # the commit of 0.2.0


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise BenchmarkError(f"{' '.join(map(str, command))} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def missing(what: str | Path, package: str) -> BenchmarkError:
    return BenchmarkError(f"{what} is missing: install the Debian package {package}")


def program(name: str, package: str) -> Path:
    # An ordinary user's PATH lacks /usr/sbin, where nginx is.
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not found:
        raise missing(name, package)
    return Path(found)


def peer_bin(peer: str) -> Path:
    """The bin folder of a peer's own environment, rebuilt when its pins change."""
    home = SCRATCH / "peers" / peer
    pins, installed = PEERS / f"{peer}.txt", home / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"installing {peer}", file=sys.stderr)
        output_of(sys.executable, "-m", "venv", "--clear", home)
        output_of(home / "bin/pip", "install", "--disable-pip-version-check", "-r", pins)
        shutil.copy(pins, installed)
    return home / "bin"


@cache
def released_bin() -> Path:
    """The bin folder of an environment with the last release, which comes from this clone's history."""
    home = SCRATCH / "peers" / f"crawler-{RELEASED}"
    if not (home / "bin/crawler").exists():
        print("installing the last release", file=sys.stderr)
        output_of(sys.executable, "-m", "venv", "--clear", home)
        (source := home / "source").mkdir()
        output_of(
            "sh",
            "-c",
            'git -C "$0" archive "$1" | tar -x -C "$2"',
            SCRATCH.parent,
            RELEASED,
            source,
        )
        pins, package = source / "constraints.txt", f"{source}[parquet]"
        output_of(home / "bin/pip", "install", "--disable-pip-version-check", "-c", pins, package)
    return home / "bin"


def pinned_version(peer: str) -> str:
    """A peer is the first line of its requirements file."""
    return (PEERS / f"{peer}.txt").read_text().split()[0].partition("==")[2]


@cache
def curl() -> Path:
    """Prefer conda-forge's curl: a distribution's is years behind at parallel transfers."""
    home = SCRATCH / "peers" / "curl"
    current = home / "bin/curl"
    if not current.exists() and shutil.which("micromamba"):
        print("installing curl", file=sys.stderr)
        channel = ("--override-channels", "-c", "conda-forge")
        output_of("micromamba", "create", "-y", "-p", home, *channel, "curl")
    return current if current.exists() else program("curl", "curl")
