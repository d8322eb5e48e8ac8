"""Run by test_gpu.py on two ranks."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import unisono

fill_late = cupy.RawKernel(
    """extern "C" __global__ void fill_late(float* data, float value) {
      for (const long long start = clock64(); clock64() - start < 20000000;) {}
      data[threadIdx.x] = value;
    }""",
    "fill_late",
)


def late(value):
    """An array that the current stream fills only after some 10 ms: a wrong stream sees zeros."""
    array = cupy.zeros(256, np.float32)
    fill_late((1,), (256,), (array, np.float32(value)))
    return array


def check_the_current_stream_orders_a_call(comm):
    for stream in cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True):
        with stream:
            out = cupy.zeros((2, 256), np.float32)
            comm.all_gather(late(comm.rank + 1), out)
            assert_array_equal(out.get().T, [[1, 2]] * 256)


def check_a_given_stream(comm):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = late(comm.rank + 1)
    comm.async_.all_reduce(array, stream=stream).synchronize()
    assert_array_equal(array.get(), 3)


def check_allocated_and_managed_memory(comm):
    managed = cupy.ndarray(4, np.int32, cupy.cuda.malloc_managed(16))
    for array in comm.allocate(4, np.int32, cupy.cuda.Device()), managed:
        array.set(np.arange(4, dtype=np.int32))
        comm.all_reduce(array)
        assert_array_equal(array.get(), [0, 2, 4, 6])


def check_a_strided_array_is_refused(comm):
    with pytest.raises(unisono.InvalidArgument, match="not contiguous"):
        comm.all_reduce(late(1)[::2])
