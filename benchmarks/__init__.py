"""Runs the crawler beside its peers, against servers on loopback: `python -m benchmarks`."""

from pathlib import Path

PEERS = Path(__file__).resolve().parent / "peers"
SCRATCH = PEERS.parent.parent / ".bench"


class BenchmarkError(Exception):
    """Something is missing, or a client did not do its job."""
