"""With one GPU the peer is a second process on it: all the calls are made, but no link is crossed."""

import pytest

from burnin.model.errors import UnavailableError
from tests.gpu import peer

pytestmark = pytest.mark.gpu

SIZE = 2**20 + 8


@pytest.fixture(scope="module", params=[False, True], ids=["ipc", "fabric"])
def offer(request, identity, gpu):
    """The receiver's port needs no fabric memory of its own: a handle says which kind it is."""
    with peer.peer_process() as process:

        def offer(seed, flipped=None):
            call = process.submit(peer.offer, identity.uuid, SIZE, request.param, seed, flipped)
            return call.result(peer.PATIENCE)

        try:
            offer(0)
        except UnavailableError as error:
            if request.param:
                pytest.skip(str(error))
            raise
        yield offer


@pytest.mark.parametrize("method", ["copy-engine", "kernel"])
def test_each_transfer_from_another_process_is_verified(gpu, offer, method):
    port = gpu.port(SIZE, fabric=False)
    healthy = port.pull(offer(1), 1, method, 5)
    assert (healthy.errors, healthy.seconds > 0) == (0, True)

    spoilt = port.pull(offer(2, flipped=(2**19, 9)), 2, method, 5)
    assert spoilt.errors == 5
    assert {(m.offset, m.expected ^ m.actual) for m in spoilt.mismatches} == {(2**19, 1 << 9)}

    assert port.pull(offer(3), 4, method, 2).errors == 2 * SIZE // 8


def test_one_rank_sums_its_own_numbers(identity, gpu):
    from cupy.cuda import nccl

    if not nccl.available:
        pytest.skip("NCCL is not installed")
    outcomes = peer.all_reduce(identity.uuid, gpu.collective_id(), 0, 1, SIZE, seeds=[1, 1, 2])
    assert [(outcome.errors, outcome.seconds > 0) for outcome in outcomes] == [(0, True)] * 3
