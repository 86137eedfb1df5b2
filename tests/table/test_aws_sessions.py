"""What differs on AWS for every request: it goes over TLS, with credentials that end."""

import ssl
from unittest.mock import patch

import boto3
import pytest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import SSLError
from botocore.httpsession import get_cert_path

from bench import tls as bench_tls
from tests.conftest import MOTO_PORT
from tests.support.emulator import before
from tests.support.s3_requests import over_http
from tests.table.test_rewrite import ids
from tidyload import aws
from tidyload.aws import tls
from tidyload.errors import CommitConflict
from tidyload.operations import alter
from tidyload.operations.alter.plan import Request
from tidyload.table.protocol import Commit, Transaction


def test_the_ca_bundle_is_loaded_once_and_certificates_are_still_checked(world):
    loads, load = [], ssl.SSLContext.load_verify_locations

    def counted(context, *places):
        loads.append(places)
        load(context, *places)

    with bench_tls.front(MOTO_PORT), patch.object(ssl.SSLContext, "load_verify_locations", counted):
        with patch.object(aws, "session", boto3.Session):
            clients = [aws.client.__wrapped__("s3") for _ in range(2)]
        aws.parallel_map(lambda client: client.head_bucket(Bucket="lake"), clients * 3)
        assert len(loads) == 1

        once = Config(retries={"total_max_attempts": 1})
        doubter = boto3.Session().client("s3", verify=get_cert_path(True), config=once)
        tls.share_context(doubter)
        with pytest.raises(SSLError):
            doubter.head_bucket(Bucket="lake")


@pytest.fixture
def keys(world):
    """The access keys that boto3 has had. All but the last have expired."""
    expired = []
    with (
        patch.object(aws.session(), "get_credentials", lambda: Credentials(f"key{len(expired)}", "secret")),
        over_http(expired),
    ):
        yield expired


def test_an_alter_outlasts_the_credentials_that_it_began_with(world, keys):
    world.load({"a.csv": "id\n1\n"})
    with before("PutObject", lambda: keys.append("key0"), lambda params: params["Key"].endswith(".parquet")):
        alter.alter(world.state, Request(types=["id BIGINT"]))
    assert (keys, world.column()) == (["key0"], [1])


def test_new_credentials_move_a_snapshot_to_no_later_version_and_to_no_other_table(world, keys):
    world.load({"a.csv": "id\n1\n"})
    stale, replaced, once = world.snapshot(), world.snapshot(), Commit([Transaction("job", 1)])
    assert ids(stale) == ids(replaced) == ["1"]
    world.snapshot().commit(once)
    world.load({"b.csv": "id\n2\n"})
    keys.append("key0")
    assert ids(stale) == ["1"]
    with pytest.raises(CommitConflict):
        stale.commit(once)

    world.drop_table()
    for _ in range(replaced.version + 1):
        world.engine.write()
    with pytest.raises(CommitConflict, match="replaced"):
        replaced.commit(once)
    with pytest.raises(CommitConflict, match="replaced"):
        ids(replaced)
