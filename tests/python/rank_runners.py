"""Runs ranks as threads or as processes."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import unisono

TIMEOUT = 60

PRELUDE = f"""
import os, signal, sys, threading, time
import numpy as np
import unisono

def join():
    id, rank, size = os.environ["TEST_RANK"].split()
    return unisono.Communicator.from_unique_id(
        bytes.fromhex(id), int(rank), int(size), timeout={TIMEOUT}
    )
"""


def local_ranks(size):
    return unisono.Communicator.in_process(size, timeout=TIMEOUT)


def on_threads(size, body):
    """What body(comm) returns on each rank."""

    def run(comm):
        try:
            return body(comm)
        except BaseException as error:
            first_errors.append(error)
            comm.abort("the test failed")

    first_errors = []
    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(run, local_ranks(size)))
    if first_errors:
        raise first_errors[0]
    return results


def on_processes(size, source, exit_codes=None):
    """The output of `source` on each rank, in which join() gives the communicator."""
    id = unisono.unique_id().hex()
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(source)],
            env={**os.environ, "TEST_RANK": f"{id} {rank} {size}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(size)
    ]
    try:
        outputs = [rank.communicate(timeout=2 * TIMEOUT)[0].strip() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    codes = [rank.returncode for rank in ranks]
    assert codes == (exit_codes or [0] * size), f"exit codes {codes}\n" + "\n---\n".join(outputs)
    return outputs
