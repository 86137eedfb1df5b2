"""The limits past which a file is quarantined, and the sizes that keep memory flat below them."""

from tidyload.errors import FileTooLarge

MIB = 1 << 20

BLOCK_BYTES = 2 * MIB
BATCH_CELLS = 2_000_000

MAX_RECORD_BYTES = 64 * MIB
MAX_BINARY_FILE_BYTES = 256 * MIB
MAX_COLUMNS = 5_000
MAX_NAME_CHARACTERS = 2_000
MAX_NESTED_CELLS = 40_000_000
MAX_NESTING = 400
MAX_EXPANDED_BYTES = 64 * 1024 * MIB
MAX_EXPANSION = 500
FREE_EXPANSION_BYTES = 256 * MIB
MAX_SHARED_STRINGS_BYTES = 256 * MIB


def check_record(size: int, line: int | None = None) -> None:
    if size > MAX_RECORD_BYTES:
        where = f"The record at line {line:,}" if line else "A record"
        raise FileTooLarge(f"{where} is larger than the limit of {MAX_RECORD_BYTES // MIB} MiB.")


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise FileTooLarge(
            f"The file would take the table past the limit of {MAX_COLUMNS:,} columns. If its keys are data, "
            "such as ids, give the column that holds them a MAP type in schemaHints."
        )


def check_name(name: str) -> None:
    if len(name) > MAX_NAME_CHARACTERS:
        raise FileTooLarge(
            f"A column's name is longer than the limit of {MAX_NAME_CHARACTERS:,} characters. If the first "
            "line is data, set header=false or another format."
        )


def check_cells(count: int) -> None:
    if count > MAX_NESTED_CELLS:
        raise FileTooLarge(
            f"A struct's fields times its values pass the limit of {MAX_NESTED_CELLS:,} in one block. If its "
            "keys are data, such as ids, give it a MAP type in schemaHints."
        )


def check_expanded_size(expanded: int) -> None:
    if expanded > MAX_EXPANDED_BYTES:
        raise FileTooLarge(f"The file expands past the limit of {MAX_EXPANDED_BYTES >> 30} GiB. Split it.")


def check_expansion(expanded: int, stored: int) -> None:
    check_expanded_size(expanded)
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * stored):
        raise FileTooLarge(
            f"The file expands past the limit of {MAX_EXPANSION} times its size. Upload it uncompressed."
        )


def too_deep() -> FileTooLarge:
    return FileTooLarge(f"A record is nested deeper than the limit of {MAX_NESTING} levels.")
