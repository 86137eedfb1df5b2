"""Groups quarantined files by cause, and finds the one command that lets a group load.

The command sets options for a glob. It must not change how any other file is read, so the glob is checked
against a listing of the source, and is narrowed until it matches only the group.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from tidyload import aws
from tidyload.aws import objects
from tidyload.config.globs import MAX_ALTERNATIVES, literal_glob
from tidyload.config.locations import Location
from tidyload.config.options import declared_in
from tidyload.config.read_options import OPTION_NAMES, ReadOptions
from tidyload.config.routing import PER_TABLE
from tidyload.config.spec import StreamSpec
from tidyload.config.tables import is_of_a_table
from tidyload.errors import Cause
from tidyload.state import State
from tidyload.state.records import File, FileId, FileState, Stream, key_hash
from tidyload.text import command, common_prefix

MAX_FILES = 1_000  # that are read and grouped
MAX_LISTED = 10_000  # objects that a group's glob is checked against
_FEW = 3  # up to this many files are named one by one
OVERWRITTEN = "overwritten"
_Fix = tuple[tuple[str, str], ...]

_SUMMARIES: dict[str, str] = {
    Cause.DAMAGED: "damaged or cut short",
    Cause.UNSUPPORTED: "of a kind that tidyload does not read",
    Cause.FORMAT: "of an unknown or unexpected format",
    Cause.ENCODING: "in another encoding",
    Cause.NO_RECORDS: "with no rows, and not plainly empty",
    Cause.ARCHIVE_MEMBER: "with an archive member that cannot be read",
    Cause.TOO_LARGE: "past a limit",
    Cause.LINE_SEPARATOR: "with other line ends",
    Cause.SEPARATOR: "with an unclear separator",
    Cause.QUOTING: "with unclear quotes or escapes",
    Cause.HEADER: "with an unclear header",
    Cause.SEVERAL_TABLES: "with more than one table",
    Cause.COLUMN_POSITIONS: "with fields that do not line up with the schema",
    Cause.SHEET: "with no clear sheet to load",
    Cause.RECORD_PATH: "with records in an unclear place",
    Cause.DECIMAL_MARK: "with an unclear decimal mark",
    Cause.NEW_COLUMN: "with a new column",
    Cause.MISSING_COLUMN: "without a required column",
    Cause.COLUMN_TYPE: "with a column of another type",
    Cause.PRIVATE_DATA: "from which a dropped value could reach the table",
    Cause.PARTITION: "that cannot be partitioned",
    Cause.PATH: "with a path that does not fit",
    Cause.TABLE_NAME: "for a table whose name is taken or not valid",
    Cause.TOO_MANY_TABLES: "for a table beyond maxTables",
    Cause.OPTIONS: "that the options do not fit",
    Cause.CRASHED: "on which loading ran out of memory or time",
    Cause.UNEXPECTED: "on which a reader failed",
    Cause.UNKNOWN: "with no recorded cause",
    OVERWRITTEN: "that replaced a loaded file",
}


@dataclass(frozen=True)
class CauseGroup:
    cause: str  # a Cause, or OVERWRITTEN
    summary: str  # it completes "3 files"
    files: int
    example: str  # the URI of one of them
    error: str | None  # that file's message, which names the alternatives to `command`
    command: str | None  # None if no option helps. VALUE stands for what only the user knows.


def by_cause(state: State, stream: Stream, quarantined: Sequence[FileId]) -> list[CauseGroup]:
    """The largest group first. Only the last MAX_FILES are grouped."""
    groups: defaultdict[tuple[str, bool], list[File]] = defaultdict(list)
    for file in sorted(state.files.find_all(quarantined[-MAX_FILES:]).values(), key=lambda file: file.key):
        if file.queue == file.state:  # the index can lag
            cause = OVERWRITTEN if file.state == FileState.SKIPPED_OVERWRITTEN else file.cause
            groups[cause or Cause.UNKNOWN, bool(file.fixes)].append(file)
    unread = {key for key, _ in quarantined[:-MAX_FILES]}
    return [
        CauseGroup(
            str(cause),
            _SUMMARIES[cause],
            len(files),
            stream.spec.source.uri_of(files[0].key),
            files[0].error,
            _command(stream, files, unread) if has_fixes else None,
        )
        for (cause, has_fixes), files in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]


def deploy_command(stream: Stream, options: Mapping[str, str]) -> str:
    """For one of many tables, an option that a table can have is set for that table alone."""
    pairs = (f"{_for_table(name, stream.spec.table_name)}={value}" for name, value in options.items())
    return command("deploy", stream.stream_name, *(word for pair in pairs for word in ("-o", pair)))


def _for_table(option: str, table: str) -> str:
    # The stream's own pathPattern chooses the table, and its currentTable gives each table's.
    if not table or option in ("pathPattern", "currentTable") or not is_of_a_table(option):
        return option
    return f"{PER_TABLE}{table}.{option.replace(f'derived.{table}_', 'derived.', 1)}"


def _command(stream: Stream, files: list[File], unread: set[str]) -> str:
    """`unread` are the key hashes of quarantined files whose cause was not looked up."""
    spec = stream.spec
    by_fix: defaultdict[_Fix, set[str]] = defaultdict(set)
    for file in files:
        assert file.fixes
        fix = {name: "VALUE" if value is None else value for name, value in file.fixes[0].items()}
        by_fix[tuple(sorted(fix.items()))].add(file.key.removeprefix(spec.source.prefix))
    fixes = list(by_fix)
    if fixes[0] and _needs_no_glob(spec, files[0].cause, fixes):
        return deploy_command(stream, dict(fixes[0]))
    listed = _neighbours(spec.source, [file.key for file in files], unread) if len(files) > _FEW else None
    options = {
        f"{name}[{_outranking(glob, name, paths, spec)}]": value
        for fix, paths in by_fix.items()
        for glob in _globs(paths, None if listed is None else listed - paths)
        for name, value in fix
    }
    return deploy_command(stream, options)


def _needs_no_glob(spec: StreamSpec, cause: str | None, fixes: list[_Fix]) -> bool:
    """Only reading options take a glob. A renamed column needs none either: the new name will be in the next
    files too, and the option changes no file that lacks it."""
    has_globs = any("rename_columns" in rule.values for rule in spec.path_options.rules)
    is_rename = cause == Cause.MISSING_COLUMN and len(fixes) == 1 and not has_globs
    return is_rename or all(name not in OPTION_NAMES for name, _ in fixes[0])


def _neighbours(source: Location, keys: list[str], unread: set[str]) -> set[str] | None:
    """The paths in the source that start as all these keys do. None if they cannot all be listed."""
    with aws.ignoring(*objects.DENIED):
        listing = objects.listing(Location(source.bucket, common_prefix(keys)))
        found = [each["Key"] for each in islice(listing, MAX_LISTED)]
        if len(found) < MAX_LISTED:
            return {key.removeprefix(source.prefix) for key in found if key_hash(key) not in unread}
    return None


def _globs(paths: set[str], others: set[str] | None) -> list[str]:
    """Globs that together match `paths` and none of `others`. With None, they match nothing else at all."""
    if len(paths) == 1:
        return [literal_glob(*paths)]
    head, tail = _common_ends(paths)
    middles = _middles(paths, head, tail)
    if others is None or len(paths) <= _FEW:
        patterns = list(map(_literal, sorted(middles)))
    else:
        patterns = _patterns(middles, _middles(others, head, tail))
    choices = (
        some[0] if len(some) == 1 else f"{{{','.join(some)}}}"
        for some in aws.batched(patterns, MAX_ALTERNATIVES)
    )
    return [_literal(head) + choice + _literal(tail) for choice in choices]


def _patterns(texts: set[str], others: set[str]) -> list[str]:
    """`start*end` if that matches none of `others`. Otherwise the texts are split by their next character."""
    if len(texts) == 1:
        return [_literal(*texts)]
    head, tail = _common_ends(texts)
    if not _middles(others, head, tail):
        return [f"{_literal(head)}*{_literal(tail)}"]
    parts: defaultdict[str, set[str]] = defaultdict(set)
    for text in sorted(texts):
        parts[text[: len(head) + 1]].add(text)
    return [
        pattern
        for start, part in parts.items()
        for pattern in _patterns(part, {other for other in others if other.startswith(start)})
    ]


def _common_ends(texts: set[str]) -> tuple[str, str]:
    head = common_prefix(texts)
    return head, common_prefix([text[len(head) :][::-1] for text in texts])[::-1]


def _middles(texts: set[str], head: str, tail: str) -> set[str]:
    """Of the texts that have this start and this end, what lies between."""
    rests = (text.removeprefix(head) for text in texts if text.startswith(head))
    return {rest.removesuffix(tail) for rest in rests if rest.endswith(tail)}


def _literal(text: str) -> str:
    """For any part of a path, inside braces too."""
    return literal_glob(f"_{text}")[1:].replace(",", "?")


def _outranking(glob: str, name: str, paths: set[str], spec: StreamSpec) -> str:
    """The longest glob wins. Braces make this one longer than any that sets the option for these paths."""
    fields = {field for field, option in declared_in(ReadOptions).items() if option.name == name}
    rules = (rule for rule in spec.path_options.rules if rule.glob != glob and fields & rule.values.keys())
    rivals = [rule.glob for rule in rules if any(map(rule.pattern.match, paths))]
    while any(len(glob) <= len(rival) for rival in rivals):
        glob = f"{{{glob}}}"
    return glob
