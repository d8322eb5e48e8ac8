import queue
import sys
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rank_runners import TIMEOUT, local_ranks

import unisono


def test_work_can_be_polled_and_waited_for():
    first, second = local_ranks(2)
    array = np.ones(3)
    work = first.async_.all_reduce(array)
    assert (work.done(), work.wait(0.01), work.exception()) == (False, False, None)
    second.all_reduce(np.ones(3))
    assert work.wait(float("inf"))
    work.synchronize()
    assert (work.done(), work.source) == (True, None)
    assert_array_equal(array, 2)


def test_a_receive_names_its_sender():
    first, second = local_ranks(2)
    message = bytearray(2)
    work = first.async_.recv(message)
    with pytest.raises(BufferError):
        message.clear()
    second.send(b"hi", 0)
    work.wait()
    assert (work.source, message) == (1, b"hi")
    message.clear()


def test_failed_work_raises_and_keeps_its_error():
    first, second = local_ranks(2)
    works = [first.async_.all_reduce(np.ones(1)), second.async_.all_reduce(np.ones(2))]
    for work in works:
        with pytest.raises(unisono.MismatchError):
            work.wait()
        assert isinstance(work.exception(), unisono.MismatchError)


def test_dropped_work_holds_its_array_and_communicator_until_it_is_done():
    first, second = local_ranks(2)
    array, freed = np.ones(100_000), threading.Event()
    weakref.finalize(array, freed.set)
    first.async_.all_reduce(array)
    del array, first
    assert not freed.is_set()
    result = np.ones(100_000)
    second.all_reduce(result)
    assert_array_equal(result, 2)
    assert freed.wait(TIMEOUT)


def test_calls_leave_no_references_behind():
    (comm,) = local_ranks(1)
    array = np.ones(2)
    before = sys.getrefcount(array), sys.getrefcount(comm)
    comm.all_reduce(array)
    comm.async_.all_reduce(array).wait()
    with unisono.Group() as group:
        group.on(comm).all_reduce(array)
    with pytest.raises(unisono.InvalidArgument):
        comm.all_reduce(array, "nonsense")
    assert (sys.getrefcount(array), sys.getrefcount(comm)) == before


def test_callbacks_may_use_and_close_the_communicator():
    first, second = local_ranks(2)
    seen = queue.SimpleQueue()

    def go_on(work):
        first.send(b"x", 1)
        first.close()
        seen.put(work)

    work = first.async_.barrier()
    work.on_done(go_on)
    second.barrier()
    assert second.recv(bytearray(1)) == 0
    assert seen.get(timeout=TIMEOUT) is work
    work.on_queued(seen.put)
    assert seen.get(timeout=TIMEOUT) is work


def test_a_callback_that_raises_is_reported_and_the_next_still_runs(monkeypatch):
    seen = queue.SimpleQueue()
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.put(report.exc_type))
    work = local_ranks(1)[0].async_.barrier()
    work.on_done(lambda _: 1 / 0)
    work.on_done(seen.put)
    assert {seen.get(timeout=TIMEOUT), seen.get(timeout=TIMEOUT)} == {ZeroDivisionError, work}


def test_hundreds_in_flight():
    arrays = np.arange(2 * 500.0).reshape(2, 500, 1)
    expected = arrays.sum(0)
    comms = local_ranks(2)
    for comm in comms:
        for array in arrays[comm.rank]:
            comm.async_.all_reduce(array)
    for comm in comms:
        comm.synchronize()
    assert_array_equal(arrays, [expected] * 2)


def test_one_thread_drives_a_ring_through_a_group():
    comms = local_ranks(3)
    received = np.zeros((3, 100_000))
    group = unisono.Group()
    for comm in comms:
        group.on(comm).send(np.full(100_000, comm.rank + 1.0), (comm.rank + 1) % 3)
        group.on(comm).recv(received[comm.rank], (comm.rank - 1) % 3)
    group.start().wait()
    assert_array_equal(received.T, [[3, 1, 2]] * 100_000)
    assert group.start().done()


def test_a_bad_call_fails_its_whole_group_and_the_peers():
    first, second = local_ranks(2)
    arrays = np.ones((4, 2))
    peer, group = unisono.Group(), unisono.Group()
    peer.on(second).all_reduce(arrays[0])
    peer.on(second).all_reduce(arrays[1])
    work = peer.start()
    group.on(first).all_reduce(arrays[2])
    group.on(first).all_reduce(arrays[:, 0])
    with pytest.raises(unisono.InvalidArgument, match="not contiguous"):
        group.run()
    with pytest.raises(unisono.MismatchError, match="not contiguous"):
        work.wait()
    assert_array_equal(arrays, 1)
    with group:
        group.on(first).all_reduce(arrays[0])
        group.on(second).all_reduce(arrays[1])
    assert_array_equal(arrays[:2], 2)


def test_an_exception_in_a_group_block_reaches_the_peers():
    first, second = local_ranks(2)
    work = second.async_.barrier()

    def fail():
        with unisono.Group() as group:
            group.on(first).barrier()
            raise KeyError("lost")

    with pytest.raises(KeyError):
        fail()
    with pytest.raises(unisono.MismatchError, match="KeyError: 'lost'"):
        work.wait()
