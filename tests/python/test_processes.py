"""Signals, forks and the interpreter's exit, which need processes of their own."""

import signal

import pytest
from rank_runners import on_processes


def test_importing_loads_no_framework_and_no_driver():
    source = """
        import subprocess
        subprocess.run([sys.executable, "-c", '''if True:
            import sys, unisono
            print(sorted({"numpy", "torch", "cupy"} & set(sys.modules)))
            print("libcuda.so" in open("/proc/self/maps").read())
        '''], check=True)
    """
    assert on_processes(1, source) == ["[]\nFalse"]


def test_shared_and_ordinary_arrays_between_processes():
    source = """
        comm = join()
        array = comm.allocate(1 << 20, "f") if comm.rank else np.empty(1 << 20, "f")
        array[:] = comm.rank + 1
        comm.all_reduce(array)
        print(np.unique(array))
    """
    assert on_processes(3, source) == ["[6.]"] * 3


@pytest.mark.parametrize(
    "wait",
    [
        "comm.barrier()",
        "comm.recv(bytearray(1))",
        "comm.async_.barrier().wait()",
        "comm.async_.barrier().wait(1000)",
        "unisono.Communicator.from_unique_id(unisono.unique_id(), 0, 2)",
    ],
)
def test_ctrl_c_ends_a_wait(wait):
    source = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        comm, absent = unisono.Communicator.in_process(2)
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert on_processes(1, source) == ["interrupted"]


def test_a_handler_that_returns_lets_the_call_go_on():
    source = """
        comm, late = unisono.Communicator.in_process(2)
        signal.signal(signal.SIGALRM, lambda *_: late.async_.barrier())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        comm.barrier()
        print("done")
    """
    assert on_processes(1, source) == ["done"]


@pytest.mark.parametrize(
    ("end", "code", "told"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "rank 1"),
        ("raise ValueError('bad batch')", 1, "ValueError: bad batch"),
        ("sys.exit()", 0, "rank 1"),
    ],
)
def test_the_end_of_a_peer_is_a_peer_error(end, code, told):
    source = f"""
        comm = join()
        if comm.rank == 1:
            comm.recv(bytearray(1))
            {end}
        try:
            comm.send(b"x", 1)
            comm.barrier()
        except unisono.PeerError as error:
            print(error.rank, type(error).__name__, error)
    """
    survivor, _ = on_processes(2, source, exit_codes=[0, code])
    assert survivor.startswith("1 PeerError ")
    assert told in survivor


def test_exit_finishes_dropped_work_and_runs_its_callbacks():
    source = """
        comm = join()
        array = np.ones(1 << 20)
        if comm.rank == 0:
            comm.async_.recv(bytearray(1))
            comm.async_.all_reduce(np.ones(1 << 20)).on_done(lambda work: print(work.exception()))
        else:
            time.sleep(0.3)
            comm.all_reduce(array)
            print(np.unique(array))
    """
    assert on_processes(2, source) == ["None", "[2.]"]


def test_exit_with_daemon_threads_in_calls():
    source = """
        def forever(call):
            while True:
                try:
                    call()
                except unisono.Error:
                    pass

        first, second = unisono.Communicator.in_process(2)
        never = lambda: unisono.Communicator.from_unique_id(unisono.unique_id(), 0, 2)
        for call in first.barrier, lambda: second.recv(bytearray(1)), never:
            threading.Thread(target=forever, args=[call], daemon=True).start()
        time.sleep(0.1)

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        sys.slow = SlowToGo()
    """
    assert on_processes(1, source) == [""]


def test_a_forked_child_does_no_harm():
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        comm = join()
        unisono.nccl.all_reduce([np.ones(1), np.ones(1)])
        comm.async_.barrier().on_done(id)
        message = bytearray(1)
        pending = comm.async_.recv(message)
        if os.fork() == 0:
            try:
                comm.barrier()
            except unisono.Error:
                del comm, pending
                arrays = [np.ones(1), np.ones(1)]
                unisono.nccl.all_reduce(arrays)
                own = unisono.Communicator.in_process(1)[0]
                own.async_.barrier().on_done(lambda _: print("child", arrays[0]))
            sys.exit()
        assert os.wait()[1] == 0
        comm.send(b"x", 1 - comm.rank)
        pending.wait()
        comm.barrier()
        print("parent", message.decode())
    """
    assert on_processes(2, source) == ["child [2.]\nparent x"] * 2
