"""Runs every contender on every workload, checks that they gave the same rows, and writes build/bench.json.

Name parts to run only those, and keep the other figures: python -m bench [cpu] [cost] [growth] [imports]
"""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bench.workloads import WORKLOADS, Workload

ROOT = Path(__file__).resolve().parents[1]
WORK, RESULTS = ROOT / "build" / "bench", ROOT / "build" / "bench.json"
UV, PEERS = ROOT / ".tools/uv/bin/uv", ROOT / ".tools/peers/bin/python"
REPEATS = 3
HANDLERS = ("discover", "orchestrator", "ingest", "commit", "clean")
Result = dict[str, Any]


def call(python: Path | str, module: str, *arguments: object) -> Any:
    print(module, *arguments[:2], file=sys.stderr, flush=True)
    command = [str(python), "-m", f"bench.{module}", *map(str, arguments)]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1]) if output else None


def install_peers() -> None:
    if not shutil.which("java"):
        sys.exit("Spark needs Java 17 or later on PATH.")
    subprocess.run([UV, "venv", "-q", "--allow-existing", "-p", sys.executable, PEERS.parents[1]], check=True)
    subprocess.run(
        [UV, "pip", "install", "-q", "-p", PEERS, "-r", ROOT / "bench/requirements.txt"], check=True
    )


def rows_in(folder: Path, workload: Workload) -> pa.Table:
    """The rows that a contender wrote, in one form. dlt writes nested values as JSON text."""
    paths = [path for path in folder.rglob("*.parquet") if "/_" not in f"/{path.relative_to(folder)}"]
    rows = pa.concat_tables(pq.read_table(path, columns=workload.schema.names) for path in paths)
    columns = [
        pa.array(map(json.loads, column.to_pylist()), field.type)
        if pa.types.is_nested(field.type) and not pa.types.is_nested(column.type)
        else column.cast(field.type)
        for field, column in zip(workload.schema, rows.columns, strict=True)
    ]
    return pa.table(columns, workload.schema).sort_by("id")


def cpu() -> Result:
    seconds: Result = {}
    details: Result = {}
    for name, workload in WORKLOADS.items():
        shutil.rmtree(WORK, ignore_errors=True)
        workload.write(source := WORK / "in")
        # Of dlt's two CSV readers, the one on pandas is a contender only where files are small.
        readers = (
            ["jsonl"] if workload.format == "json" else ["duckdb", "pandas"][: 1 + (workload.files > 100)]
        )
        peers = ["floor", "spark", *(f"dlt-{reader}" for reader in readers)]
        repeats = {peer: call(PEERS, "peers", peer, name, source, WORK / peer, REPEATS) for peer in peers}
        ours = call(sys.executable, "ours", "cpu", name, source, WORK / "tidyload", REPEATS)
        repeats["tidyload"] = ours["seconds"]
        expected = rows_in(WORK / "floor", workload)
        for contender in repeats:
            if not rows_in(WORK / contender, workload).equals(expected):
                sys.exit(f"{contender} gave other rows for {name}. They are in {WORK}.")
        medians = {contender: statistics.median(each) for contender, each in repeats.items()}
        dlt = min(medians[f"dlt-{reader}"] for reader in readers)
        seconds[name] = {key: medians[key] for key in ("tidyload", "spark", "floor")} | {"dlt": dlt}
        details[name] = {"rows": expected.num_rows, "repeats": repeats, "by_handler": ours["by_handler"]}
    shutil.rmtree(WORK)
    return {"cpu_seconds": seconds, "cpu_details": details}


def cost() -> Result:
    found = call(sys.executable, "ours", "cost")
    return {
        "usd_per_million_files": sum(found["usd_per_million_files"].values()),
        "usd_idle_month": sum(found["usd_idle_month"].values()),
        "cost_details": found,
    }


def growth() -> Result:
    by_files = {count: call(sys.executable, "ours", "files", count) for count in (2000, 20_000)}
    return {
        "growth_with_files": by_files,
        "growth_with_commits": call(sys.executable, "ours", "commits", 1000),
    }


def imports() -> Result:
    """CPU seconds of a new interpreter that imports a handler whose bytecode is cached, as in the layers."""

    def once(handler: str) -> float:
        code = f"import time, functions.{handler}.app; print(time.process_time())"
        return float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT))

    return {"import_seconds": {name: statistics.median(once(name) for _ in range(5)) for name in HANDLERS}}


def main() -> None:
    parts = {part.__name__: part for part in (cpu, cost, growth, imports)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"Unknown part {unknown.pop()}. Use {', '.join(parts)}.")
    install_peers()
    RESULTS.parent.mkdir(exist_ok=True)
    results = json.loads(RESULTS.read_text()) if sys.argv[1:] and RESULTS.exists() else {}
    results["machine"] = {
        "cpu": platform.machine(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
    for name in sys.argv[1:] or parts:
        results |= parts[name]()
        RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    if "cpu_seconds" in results:
        call(PEERS, "plot", RESULTS, RESULTS.with_suffix(".png"))
    print(json.dumps({key: value for key, value in results.items() if not key.endswith("details")}, indent=2))


if __name__ == "__main__":
    main()
