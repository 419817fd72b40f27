"""The safeguards around a local Ray. No Ray is started here."""

import os
import sys
from types import SimpleNamespace

import pytest

from sweeper.cluster import local
from sweeper.errors import Refusal
from tests.conftest import write

pytestmark = pytest.mark.integration  # the safeguards start the orphan reaper


@pytest.fixture
def ray_at(here, monkeypatch):
    """Return a function that stands in for Ray, with the address that it would listen on. The user has no token."""
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.delenv("RAY_AUTH_TOKEN_PATH", raising=False)

    def stand_in(address):
        ray = SimpleNamespace(util=SimpleNamespace(get_node_ip_address=lambda: address))
        monkeypatch.setitem(sys.modules, "ray", ray)

    return stand_in


def test_a_ray_that_would_listen_on_the_network_is_refused(ray_at, here):
    ray_at("192.0.2.1")
    with pytest.raises(Refusal, match="RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before"), local.safeguards(here / "scratch"):
        pass


def test_every_local_ray_of_a_process_gets_the_same_token_and_leaves_no_trace_of_it(ray_at, here):
    ray_at("127.0.0.1")
    tokens = set()
    for _ in range(2):
        with local.safeguards(here / "scratch"):
            tokens.add(os.environ["RAY_AUTH_TOKEN"])
    assert [len(token) for token in tokens] == [64]
    assert "RAY_AUTH_TOKEN" not in os.environ
    assert not (here / ".ray").exists()


def test_the_users_own_token_is_preferred(ray_at, here):
    ray_at("127.0.0.1")
    token_file = write(".ray/auth_token", "made-up")
    with local.safeguards(here / "scratch"):
        assert os.environ["RAY_AUTH_TOKEN_PATH"] == str(token_file)
        assert "RAY_AUTH_TOKEN" not in os.environ
