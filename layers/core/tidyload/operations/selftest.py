"""Deploys throwaway streams in a bucket of their own, tries them from end to end, and removes it all."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from botocore.exceptions import ClientError

from tidyload import aws
from tidyload.aws import objects
from tidyload.aws.registry import resource_name
from tidyload.config.locations import Location
from tidyload.deploy import destroying, rollout, stack_options, stacks
from tidyload.deploy.proposal import propose
from tidyload.errors import SettingsError, TidyloadError
from tidyload.operations import Report, silent
from tidyload.operations.client import Client
from tidyload.operations.control import runs
from tidyload.operations.inspect import doctor
from tidyload.operations.inspect.doctor.findings import PROBLEM
from tidyload.operations.inspect.doctor.roles import GRANTS
from tidyload.state import state_of

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
FILES = 11  # each is a commit, and the tenth commit writes a checkpoint, which Athena must read too
WAIT_SECONDS = 600
EVENT_SECONDS = 30  # how long an upload's event is waited for, before the file is uploaded again
TABLE, ICEBERG_TABLE, DERIVED_TABLE = "selftest", "selftest_iceberg", "selftest_latest"
_TOTALS = "count(*) AS n, count(DISTINCT id) AS ids, count(note) AS notes"
_EXPECTED = {TABLE: [FILES + 1, FILES + 1, 1], ICEBERG_TABLE: [4, 3, 3], DERIVED_TABLE: [2, 2, 2]}
_OWN_OPTIONS = ("PermissionsBoundary", "Tags")
_ABSENT = ("NoSuchBucket", "ResourceNotFoundException", "EntityNotFoundException")


class Unavailable(Exception):
    """The step needs a service that cannot be used here."""


@dataclass(frozen=True)
class Step:
    name: str
    status: str
    message: str


class SelfTest:
    """Nothing is made before `run`."""

    def __init__(self, options: Mapping[str, str], *, is_sandbox: bool) -> None:
        parameters, rest = stack_options.split(options)
        if rest or set(parameters) - set(_OWN_OPTIONS):
            raise SettingsError("selftest takes only the options permissionsBoundary and tags.")
        self._options, self._is_sandbox = options, is_sandbox
        self.resources = Resources()

    def describe(self) -> list[str]:
        made, region = self.resources, aws.cloudformation().meta.region_name
        return [
            f"In the account {aws.account()} and the region {region}, this creates the bucket {made.bucket}, "
            f"the streams {' and '.join(made.streams)} with their roles and state, and the Glue database "
            f"{made.database}.",
            "It loads a dozen small files, and then removes all of that. It touches nothing else.",
            "In a sandbox it costs nothing."
            if self._is_sandbox
            else "At list prices it should cost less than $0.10.",
        ]

    def run(self, on_step: Callable[[Step], None], log: Report) -> list[Step]:
        """The checks stop at the first failure. The removals are all tried, even after Ctrl-C."""
        steps: list[Step] = []

        def attempt(name: str, action: Callable[[], str]) -> bool:
            try:
                step = Step(name, PASSED, action())
            except Unavailable as reason:
                step = Step(name, SKIPPED, str(reason))
            except (*aws.SERVICE_ERRORS, TidyloadError, OSError) as error:
                step = Step(name, FAILED, str(error))
            steps.append(step)
            on_step(step)
            return step.status != FAILED

        try:
            checks = Checks(self.resources, self._options, self._is_sandbox, log)
            for name, action in checks.in_order():
                if not attempt(name, action):
                    break
        finally:
            for name, what, remove in self.resources.removals():
                attempt(name, partial(_removed, what, remove))
        return steps


class Resources:
    """What a self-test makes in the account. Each name has a random part, so nothing else can have it."""

    def __init__(self) -> None:
        self.stream = f"selftest-{secrets.token_hex(6)}"
        self.iceberg_stream = f"{self.stream}-iceberg"
        self.streams = [self.stream, self.iceberg_stream]
        self.bucket = resource_name(self.stream)
        self.database = self.bucket.replace("-", "_")
        self._has_bucket = False

    def create_bucket(self) -> str:
        region = aws.s3().meta.region_name
        where: dict[str, Any] = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        aws.s3().create_bucket(Bucket=self.bucket, **({} if region == "us-east-1" else where))
        self._has_bucket = True
        return f"Created {self.bucket}."

    def removals(self) -> Iterator[tuple[str, str, Callable[[], object]]]:
        """Each step's name, what it removes, and how. The stacks go first, since they write to the others."""
        if not self._has_bucket:  # It is made first.
            return
        for stream in self.streams:
            yield "remove stack", f"The stack {resource_name(stream)}", partial(_remove_stack, stream)
        for table in map(resource_name, self.streams):
            remove = partial(aws.client("dynamodb").delete_table, TableName=table)
            yield "remove state", f"The DynamoDB table {table}", remove
        remove = partial(aws.client("glue").delete_database, Name=self.database)
        yield "remove database", f"The Glue database {self.database}", remove
        yield "remove bucket", f"The bucket {self.bucket}", self._remove_bucket

    def _remove_bucket(self) -> None:
        keys = [each["Key"] for each in objects.listing(Location(self.bucket, ""))]
        for some in aws.batched(keys, 1000):
            objects.delete_keys(self.bucket, some)
        aws.s3().delete_bucket(Bucket=self.bucket)


def _remove_stack(stream: str) -> None:
    if stack := stacks.find(stream):
        stacks.await_stable(stack["StackId"])  # Ctrl-C leaves a deployment going.
        destroying.destroy(stream)


def _removed(what: str, remove: Callable[[], object]) -> str:
    try:
        with aws.ignoring(*_ABSENT):
            remove()
    except (*aws.SERVICE_ERRORS, TidyloadError) as error:
        raise TidyloadError(f"{what} may be left, for you to delete: {error}") from None
    return f"{what} is gone."


class Checks:
    """The steps of a self-test. Each returns what it saw, or raises."""

    def __init__(
        self, resources: Resources, options: Mapping[str, str], is_sandbox: bool, log: Report
    ) -> None:
        self._made, self._options, self._is_sandbox, self._log = resources, options, is_sandbox, log
        self._root = Location(resources.bucket, "")
        self._lacks_grants = False

    def in_order(self) -> list[tuple[str, Callable[[], str]]]:
        return [
            ("bucket", self._made.create_bucket),
            ("deploy", self.deploy),
            ("doctor", self.doctor),
            ("load", self.load),
            ("evolve", self.evolve),
            ("move", self.move),
            ("verify", self.verify),
            ("iceberg", self.iceberg),
            ("athena", self.athena),
        ]

    @cached_property
    def _client(self) -> Client:
        return Client(self._made.stream)

    def deploy(self) -> str:
        made, root = self._made, self._root
        shared = {"batchDelay": "1 second", "minRunInterval": "0 seconds", "glueDatabase": made.database}
        delta = {
            "cleanSource": "MOVE",
            "cleanSource.moveDestination": (root / "archive").uri,
            "cleanSource.retentionDuration": "0 seconds",
            "maxFilesPerTrigger": "1",
            "glueTable": TABLE,
        }
        iceberg = {
            "tableFormat": "iceberg",
            "trigger": "manual",
            "glueTable": ICEBERG_TABLE,
            "derivedFolder": (root / "derived").uri,
            f"derived.{DERIVED_TABLE}.where": "id <> '3'",
            f"derived.{DERIVED_TABLE}.keys": "id",
        }
        streams = {made.stream: ("in", "table", delta), made.iceberg_stream: ("changes", "iceberg", iceberg)}
        with rollout.target(is_sandbox=self._is_sandbox, log=self._log, code_bucket=made.bucket) as to:
            for name, (source, table, own) in streams.items():
                places = (root / source).uri, (root / table).uri
                options = {**shared, **own, **self._options}
                rollout.deploy(propose(name, *places, options, sandbox=self._is_sandbox), to, silent)
        return f"Deployed {' and '.join(made.streams)}."

    def doctor(self) -> str:
        findings = (each for name in self._made.streams for each in doctor.examine(name))
        found = [each for each in findings if each.status == PROBLEM]
        self._lacks_grants = any(each.check == GRANTS for each in found)
        problems = [each.message for each in found if each.check != GRANTS]
        _require(not problems, " ".join(problems))
        return "Each function can do its part under its own role."

    def load(self) -> str:
        """By a listing, since a new bucket can take some minutes to send its first events."""
        paths = [self._upload(number, f"id\n{number}\n") for number in range(FILES)]
        _succeeded(self._client.run(backfill=True))
        batches = {file.batch_id for file in self._client.wait(paths, WAIT_SECONDS)}
        _require(len(batches) == FILES, f"{FILES} files were loaded in {len(batches)} batches.")
        return f"Loaded {FILES} files in {FILES} commits."

    def evolve(self) -> str:
        """A bucket's events start about five minutes after they are turned on. Until then they are lost."""
        state, give_up, again = state_of(self._made.stream), time.monotonic() + WAIT_SECONDS, 0.0
        for _ in runs.polls():
            if state.files.history(f"in/{FILES}.csv").versions:
                break
            _require(time.monotonic() < give_up, f"No upload was loaded in {WAIT_SECONDS // 60} minutes.")
            if time.monotonic() >= again:
                self._upload(FILES, f"id,note\n{FILES},new\n")
                again = time.monotonic() + EVENT_SECONDS
        self._client.wait([f"{FILES}.csv"], WAIT_SECONDS)
        _check_query(self._client, "data", TABLE)
        return "An upload's event loaded a file with a new column. Each row is in the table once."

    def move(self) -> str:
        # A file is cleaned only by a run after the one that gives it its commit_time.
        _succeeded(self._client.run())
        _succeeded(self._client.clean().run)
        left, moved = (len(list(objects.listing(self._root / folder))) for folder in ("in", "archive"))
        _require((left, moved) == (0, FILES + 1), f"{moved} files were moved, and {left} stayed.")
        return f"Moved {moved} files to the archive."

    def verify(self) -> str:
        _require_agreement(self._client)
        return "The archive, the state and the table agree."

    def iceberg(self) -> str:
        """The second file adds a column and changes a key's row, which takes a delete file."""
        self._require_glue()
        client = Client(self._made.iceberg_stream)
        for number, content in enumerate(["id\n1\n", "id,note\n1,changed\n2,new\n3,left out\n"]):
            path = self._upload(number, content, "changes")
            _succeeded(client.run(backfill=True))
            client.wait([path], WAIT_SECONDS)
        _check_query(client, "data", ICEBERG_TABLE)
        _check_query(client, DERIVED_TABLE, DERIVED_TABLE)
        _require_agreement(client)
        return "Loaded an Iceberg table in Glue, and updated a row of a table derived from it."

    def athena(self) -> str:
        if self._is_sandbox:
            raise Unavailable("The sandbox's Athena cannot read the table.")
        self._require_glue()
        for table in _EXPECTED:
            _check_totals(f"In Athena, {table}", self._totals_in_athena(table), table)
        return "Athena reads every row of each table, and the new column."

    def _require_glue(self) -> None:
        if self._lacks_grants:
            raise Unavailable(
                "New roles may not use your Glue catalog without a grant. For a stream of your own, "
                "`tidyload doctor` prints those that it needs."
            )

    def _totals_in_athena(self, table: str) -> list[int]:
        athena = aws.client("athena")
        try:
            query = athena.start_query_execution(
                QueryString=f'SELECT {_TOTALS} FROM "{self._made.database}"."{table}"',
                ResultConfiguration={"OutputLocation": (self._root / "athena").uri},
            )["QueryExecutionId"]
        except aws.SERVICE_ERRORS as error:
            if isinstance(error, ClientError) and aws.code(error) != "AccessDeniedException":
                raise
            raise Unavailable(f"Athena cannot be used: {error}") from None
        give_up = time.monotonic() + WAIT_SECONDS
        for _ in runs.polls():
            status = athena.get_query_execution(QueryExecutionId=query)["QueryExecution"]["Status"]
            if status["State"] not in ("QUEUED", "RUNNING") or time.monotonic() > give_up:
                break
        reason = status.get("StateChangeReason", "")
        _require(status["State"] == "SUCCEEDED", f"The query is {status['State']}. {reason}")
        row = athena.get_query_results(QueryExecutionId=query)["ResultSet"]["Rows"][-1]
        return [int(cell["VarCharValue"]) for cell in row["Data"]]

    def _upload(self, number: int, content: str, folder: str = "in") -> str:
        aws.s3().put_object(Bucket=self._root.bucket, Key=f"{folder}/{number}.csv", Body=content)
        return f"{number}.csv"


def _check_query(client: Client, name: str, table: str) -> None:
    with client.query(f"SELECT {_TOTALS} FROM {name}") as answer:
        _check_totals(f"The table {table}", list(answer.read_all().to_pylist()[0].values()), table)


def _check_totals(subject: str, totals: list[Any], table: str) -> None:
    wanted = _EXPECTED[table]
    _require(totals == wanted, f"{subject} has {totals} rows, ids and notes, and should have {wanted}.")


def _require_agreement(client: Client) -> None:
    differences = list(client.verify().differences())
    _require(not differences, f"The source, the state and the table differ: {differences[:3]}")


def _succeeded(run: runs.RunResult) -> None:
    error = run.error or run.clean_error
    _require(run.status == "SUCCEEDED" and not error, f"The run {run.run_id} {run.status}. {error or ''}")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise TidyloadError(otherwise)
