"""Replaces a checkpoint that a change of a column's type has outdated.

Spark and Trino write typed statistics into a checkpoint. Once a column has another type, Trino cannot read
the table, and deltalake cannot write the next checkpoint.
"""

import json
import shutil
from pathlib import Path

from deltalake import DeltaTable

from tidyload import engine
from tidyload.aws.objects import Folder
from tidyload.engine import Engine, sql
from tidyload.schema import spark_json
from tidyload.schema.columns import ColumnConflict, Field, merge
from tidyload.table.delta.replay import TableVersion

_HINT = "_last_checkpoint"


def is_outdated(version: TableVersion, columns: list[Field]) -> bool:
    """Whether its checkpoint has typed statistics that these columns contradict."""
    try:
        merge(spark_json.decode(json.loads(version.first_schema)["fields"]), columns)
    except ColumnConflict:
        with engine.connect() as db:
            return any(_untyped_add(db, path) for path in version.copies())
    return False


def replace(folder: Folder, number: int) -> None:
    """deltalake writes the new one from a local copy of the log, which has no typed statistics."""
    if (version := TableVersion.read(folder.location, number)) is None:
        return
    with engine.connect() as db:
        log = db.scratch / "table" / "_delta_log"
        for path in version.copies():
            (target := log / path.relative_to(version.folder)).parent.mkdir(parents=True, exist_ok=True)
            if kind := _untyped_add(db, path):
                rows = f"SELECT * REPLACE (add::{kind} AS add) FROM read_parquet({sql.text(str(path))})"
                db.run(f"COPY ({rows}) TO {sql.text(str(target))} (FORMAT parquet)")
            else:
                shutil.copyfile(path, target)
        earlier = set(log.rglob("*"))
        DeltaTable(log.parent).create_checkpoint()
        # A sidecar goes before the checkpoint that names it, and that before the hint.
        for path in sorted(set(log.rglob("*.*")) - earlier, reverse=True) + list(log.glob(_HINT)):
            with path.open("rb") as body:
                folder.put(path.relative_to(log.parent).as_posix(), body)


def _untyped_add(db: Engine, path: Path) -> str | None:
    """The type of the file's `add` column without its typed statistics. None if it has none."""
    if path.suffix != ".parquet":
        return None
    rows = db.connection.sql(f"FROM read_parquet({sql.text(str(path))})")
    fields = rows.types[rows.columns.index("add")].children if "add" in rows.columns else []
    kept = [f"{sql.name(name)} {kind}" for name, kind in fields if not name.endswith("_parsed")]
    return f"STRUCT({', '.join(kept)})" if len(kept) < len(fields) else None
