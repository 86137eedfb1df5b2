"""A refused update. It is here for its length: the deployment first waits for IAM to catch up."""

import json


def test_c10_an_archive_that_is_not_writable_fails_the_update_and_the_old_settings_stay(sandbox):
    sandbox.deploy("locked", {"trigger": "manual"})
    deny = {
        "Effect": "Deny",
        "Principal": "*",
        "Action": "s3:PutObject",
        "Resource": "arn:aws:s3:::locked/old/*",
    }
    sandbox.s3.put_bucket_policy(Bucket="locked", Policy=json.dumps({"Statement": [deny]}))
    move = {"cleanSource": "MOVE", "cleanSource.moveDestination": "s3://locked/old/"}
    assert "s3://locked/old/ is not writable" in sandbox.deploy("locked", move, expect=1).stderr
    assert sandbox.json("status", "locked")["options"] == {"trigger": "manual"}

    sandbox.deploy("locked", move | {"cleanSource.moveDestination": "s3://locked/archive/"})
    assert sandbox.json("status", "locked")["cleaning"]["destination"] == "s3://locked/archive/"
