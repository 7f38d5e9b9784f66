"""Judging workers by what they report. No GPU is needed for that."""

from dataclasses import replace

import pytest
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate

from knuckleflow.errors import InputError
from knuckleflow.infra.addresses import check_scheduler, check_server
from knuckleflow.infra.cluster import local_cluster
from knuckleflow.infra.server import prefect_server, server_settings
from knuckleflow.infra.version import code_version
from knuckleflow.infra.workers import Expected, Findings, Settle, examine_aside, judge
from knuckleflow.store.digests import file_digest


def judged(*workers):
    accounts = {
        n: {"nthreads": threads, "resources": {"GPU": offered}} for n, (threads, offered, *_) in enumerate(workers)
    }
    return judge(accounts, {n: Findings([], precision, gpu, ()) for n, (*_, gpu, precision) in enumerate(workers)})


def test_the_workers_that_run_networks_decide_the_precision():
    assert judged((2, 1, "a", "float16"), (8, 0, None, "bfloat16")) == ("float16", True)
    assert judged((1, 0, "a", "bfloat16"), (1, 0, "b", "bfloat16")) == ("bfloat16", True)
    assert judged((4, 0, None, "bfloat16"), (4, 0, None, "float32")) == ("float32", False)


@pytest.mark.parametrize("workers", [[(4, 0, "a")], [(4, 4, "a")], [(2, 1, "a"), (2, 1, "a")]])
def test_two_networks_never_share_a_gpu(workers):
    with pytest.raises(InputError, match="one worker per GPU"):
        judged(*((*worker, "bfloat16") for worker in workers))


@pytest.mark.parametrize(
    "address", ["tcp://127.0.0.1:8786", "localhost:8786", "tcp://[::1]:8786", "tls://head.invalid:8786"]
)
def test_loopback_and_tls_are_accepted(address):
    assert check_scheduler(address) is None


@pytest.mark.parametrize(
    "address", ["head.invalid:8786", "tcp://127.0.0.1.invalid:1", "http://localhost@head.invalid", "["]
)
def test_an_open_address_on_the_network_is_refused(address):
    """These functions only read the text."""
    with pytest.raises(InputError, match="no TLS"):
        check_scheduler(address)
    with pytest.raises(InputError, match="needs a password"):
        check_server(address, has_credentials=False)


def test_each_gpu_gets_a_worker_of_its_own(monkeypatch):
    def devices():
        import os

        return os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    with local_cluster(None, gpus=2) as client:
        assert sorted(client.run(devices).values()) == ["3", "5"]
        assert [each["resources"] for each in client.scheduler_info()["workers"].values()] == [{"GPU": 1}] * 2


def test_a_worker_says_what_it_cannot_see_and_gets_its_share_of_the_cores(tmp_path):
    def threads(count=None):
        import os

        return os.environ.update(OMP_NUM_THREADS=count) if count else int(os.environ["OMP_NUM_THREADS"])

    (seen := tmp_path / "seen").write_text("data")
    with local_cluster(1, gpus=0) as client:

        def examined(expected):
            return next(iter(client.run(examine_aside, expected).values()))

        with prefect_server(tmp_path / "server"):
            expected = Expected(code_version(), tmp_path, {seen: file_digest(seen)}, server_settings())
            findings = examined(expected)
            assert findings.problems == []
            assert "is missing" in examined(replace(expected, files={tmp_path / "elsewhere": ""})).problems[0]
            assert "is damaged" in examined(replace(expected, files={seen: "other"})).problems[0]
        assert "can't reach the Prefect server" in examined(expected).problems[0]

        share, workers = client.run(threads), client.scheduler_info()["workers"]
        client.run(threads, "1")  # as `dask worker` leaves it
        client.register_plugin(Settle(workers, dict.fromkeys(workers, findings)))
        assert client.run(threads) == share


def test_a_nights_lease_outlives_a_restart_of_the_server(tmp_path):
    with prefect_server(tmp_path), get_client(sync_client=True) as client:
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name="night", limit=1))
        lease = client.increment_concurrency_slots_with_lease(["night"], 1, "concurrency", 300).json()["lease_id"]
    with prefect_server(tmp_path), get_client(sync_client=True) as client:
        assert client.renew_concurrency_lease(lease, 300).is_success
