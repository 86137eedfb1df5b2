"""Checks what else could take files away: another writer of the table, or a bucket's lifecycle rules."""

from collections.abc import Iterator
from typing import Any

from tidyload import aws
from tidyload.aws.objects import FROZEN_CLASSES
from tidyload.aws.places import own_location
from tidyload.config.locations import Location, S3Table
from tidyload.errors import Halted
from tidyload.operations.inspect.doctor.findings import Deployment, Finding, ok, problem, warning
from tidyload.state import state_of
from tidyload.state.records import Stream
from tidyload.table import position

Rule = dict[str, Any]


def table_log(_: Deployment, table: Stream) -> Iterator[Finding]:
    state = state_of(table.name)
    try:
        stream, snapshot = position.open_writable(state, state.stream(), record=False)
    except Halted as halt:
        yield problem("table log", "Loading is halted.", str(halt))
        return
    if change := position.look(stream).position.pause_reason:
        fix = f"Put the rows back or accept their loss, then run `tidyload clean {stream.name} --resume`."
        yield problem("table log", change, fix)
    elif snapshot:
        yield ok("table log", f"Version {snapshot.version} agrees with the state.")
    else:
        yield ok("table log", "The first file that is loaded will create the table.")


def lifecycle(deployed: Deployment) -> Iterator[Finding]:
    spec, found = deployed.stream.spec, []
    in_table = [] if isinstance(spec.table, S3Table) else _rules(spec.table)
    for rule in filter(_takes_away, in_table):
        message = f"The rule {rule.get('ID')} expires or archives files of the table, which will break it."
        fix = f"Narrow the rule so that it leaves out {spec.table.uri}."
        found.append(problem("lifecycle", message, fix))
    own = own_location(spec.table)
    if any(map(_takes_away, _rules(own))):
        message = f"A rule expires or archives tidyload's own files in {own.uri}, which a repair needs."
        found.append(problem("lifecycle", message, "Narrow the rule so that it leaves out that folder."))
    in_source = _rules(spec.source)
    for rule in filter(_takes_away, in_source):
        message = f"The rule {rule.get('ID')} expires or archives source files, loaded or not."
        found.append(warning("lifecycle", message, "Remove it, and let cleanSource take the loaded ones."))
    kept_for_ever = not any("NoncurrentVersionExpiration" in rule for rule in in_source)
    if spec.clean_source != "OFF" and kept_for_ever and _is_versioned(spec.source.bucket):
        message = "The bucket is versioned, so a cleaned file stays, and is billed, as an old version."
        found.append(warning("lifecycle", message, "Add a lifecycle rule that expires noncurrent versions."))
    yield from found or [ok("lifecycle", "No rule takes files from the source or the table.")]


def _rules(place: Location) -> list[Rule]:
    """The rules in force that reach into the folder. One that goes by a tag reaches none of our files."""
    rules: list[Any] = []
    with aws.ignoring("NoSuchLifecycleConfiguration"):
        rules = aws.s3().get_bucket_lifecycle_configuration(Bucket=place.bucket)["Rules"]

    def reaches(rule: Rule) -> bool:
        scope = rule | rule.get("Filter", {}) | rule.get("Filter", {}).get("And", {})
        prefix = scope.get("Prefix", "")
        tagged = scope.get("Tag") or scope.get("Tags")
        return not tagged and (place.prefix.startswith(prefix) or prefix.startswith(place.prefix))

    return [rule for rule in rules if rule["Status"] == "Enabled" and reaches(rule)]


def _takes_away(rule: Rule) -> bool:
    expires = {"Days", "Date"} & rule.get("Expiration", {}).keys()
    freezes = any(each["StorageClass"] in FROZEN_CLASSES for each in rule.get("Transitions", []))
    return bool(expires) or freezes


def _is_versioned(bucket: str) -> bool:
    return aws.s3().get_bucket_versioning(Bucket=bucket).get("Status") == "Enabled"
