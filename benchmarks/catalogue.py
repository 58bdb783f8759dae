"""Every workload and client: those of fetching, and those of each module in `features/`."""

from importlib import import_module
from pkgutil import iter_modules

from benchmarks import clients, features, workloads

WORKLOADS, CLIENTS = dict(workloads.WORKLOADS), dict(clients.CLIENTS)
for found in iter_modules(features.__path__, f"{features.__name__}."):
    module = import_module(found.name)
    WORKLOADS |= module.WORKLOADS
    CLIENTS |= getattr(module, "CLIENTS", {})
