"""Time every feature, and print the table of docs/performance.md. Name benchmarks to run only those."""

import os
import pkgutil
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import benchmarks

HOMES = "HOME", "DSH_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"


def main(names: list[str]) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does, before NumPy is imported
    modules = [import_module(f"benchmarks.{each.name}") for each in pkgutil.iter_modules(benchmarks.__path__)]
    known = {benchmark.__name__: benchmark for module in modules for benchmark in getattr(module, "ALL", ())}
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. There are: {', '.join(known)}.")
    print("| What | Measured |\n|---|---|")
    for name in names or known:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as user:
            os.environ.update({variable: str(Path(user, variable.lower())) for variable in HOMES})
            known[name](Path(folder))
        print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
