"""Runs in a bucket, against moto's stand-in for S3 on this machine. Each command is a new disk."""

import json
import os

import boto3
import pytest
from moto.server import ThreadedMotoServer

STOPPER = """
import os

def stop(workdir, row):
    if row["step"] == 4 and "LOSE_THE_DISK" in os.environ:
        os._exit(9)
"""


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    settings = {"ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port())}
    settings |= dict.fromkeys(("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"), "testing")
    settings |= {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield boto3.resource("s3").create_bucket(Bucket="runs")
    server.stop()


def test_a_run_whose_disk_is_lost_resumes_from_the_bucket(bucket, command, tiny, tmp_path):
    (tmp_path / "stopper.py").write_text(STOPPER)
    keys = tiny | {"train.callback": f"{tmp_path}/stopper.py:stop", "train.checkpoint_every": 1}
    words = ["--config=sinusoid:reptile", *(f"--config.{k}={v}" for k, v in keys.items())]
    url, losing = (
        "--workdir=s3://runs/a/b",
        os.environ | {"LOSE_THE_DISK": "", "TMPDIR": str(tmp_path)},
    )
    assert command("train", *words, url, env=losing).returncode == 9
    bucket.put_object(Key="a/b/checkpoints/5/last/half", Body=b"An upload that was cut short.")
    resumed = command("train", url)
    assert resumed.returncode == 0 and "damaged" not in resumed.stderr
    assert command("train", *words, f"--workdir={tmp_path / 'whole'}").returncode == 0

    def stored(name):
        return bucket.Object(f"a/b/{name}").get()["Body"].read()

    assert stored("metrics.jsonl") == (tmp_path / "whole/metrics.jsonl").read_bytes()
    steps = {x.key.split("/")[3] for x in bucket.objects.filter(Prefix="a/b/checkpoints/")}
    assert steps == {"5", "6"}
    assert "s3://runs/a/report/report.html" in command("report", "s3://runs/a").stdout
    assert bucket.Object("a/report/report.md").content_length and json.loads(stored("results.json"))
    changed = command("train", "--config=sinusoid:maml", url)
    assert (
        changed.returncode == 2 and "s3://runs/a/b was made with another config" in changed.stderr
    )


@pytest.mark.parametrize(
    ("url", "message"),
    [("s3://absent/run", "no bucket s3://absent"), ("ftp://a/b", "one of gs, s3")],
)
def test_a_bucket_that_cannot_be_used_is_named(bucket, command, url, message):
    refused = command("train", f"--workdir={url}")
    assert refused.returncode == 2 and message in refused.stderr
