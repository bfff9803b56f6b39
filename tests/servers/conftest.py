"""The server programs to test with: those in MEMFENCE_TEST_SERVERS, or else the first on PATH."""

import os

import pytest

from memfence_redis._servers import binaries

LISTED = [path for path in os.environ.get("MEMFENCE_TEST_SERVERS", "").split(os.pathsep) if path]
BINARIES = LISTED or [binaries.find()]


def usable(binary: str | None) -> str:
    if binary and binaries.version(binary) >= binaries.OLDEST:
        return binary
    reason = "needs a real server: install redis-server 7.0+ or valkey-server"
    if os.environ.get("MEMFENCE_REQUIRE_SERVERS"):
        pytest.fail(f"{reason} (tried {binary})")
    pytest.skip(reason)


@pytest.fixture(params=BINARIES, ids=lambda path: ".".join(map(str, binaries.version(path or ""))) or "none")
def each_binary(request: pytest.FixtureRequest) -> str:
    return usable(request.param)


@pytest.fixture
def any_binary() -> str:
    return usable(BINARIES[0])
