import array
import ctypes
import gc
import mmap

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from rank_runners import local_ranks, on_threads

import unisono


class OnlyDLPack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


class ClaimsGpu(OnlyDLPack):
    """Host memory that says it is on GPU 0, to see how it is asked for. No call can use it."""

    def __dlpack__(self, stream, **_options):
        self.asked_for = stream
        capsule = self.inner.__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        ctypes.c_int32.from_address(get_pointer(capsule, b"dltensor") + 8).value = 2
        return capsule

    def __dlpack_device__(self):
        return 2, 0


def reduce_together(*arrays, op="sum"):
    with unisono.Group() as group:
        for comm, one in zip(local_ranks(len(arrays)), arrays, strict=True):
            group.on(comm).all_reduce(one, op)


@pytest.mark.parametrize("code", "?bBhHiIlLqefdFD")
@pytest.mark.parametrize("wrap", [lambda a: a, OnlyDLPack, OldDLPack, torch.from_numpy])
def test_every_kind_of_array_agrees_with_numpy_on_the_type(code, wrap):
    first, second = np.array([[0, 1, 3]], code), np.array([[0, 0, 4]], code)
    expected = first + second
    reduce_together(first, wrap(second))
    assert_array_equal([first, second], [expected] * 2)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_small_floats_of_torch_and_ml_dtypes(name):
    tensor = torch.tensor([0.5, -2.0]).to(getattr(torch, name))
    other = np.array([1.0, 6.0], getattr(ml_dtypes, name))
    reduce_together(tensor, other)
    assert tensor.float().tolist() == other.astype(float).tolist() == [1.5, 4.0]


def test_the_standard_librarys_arrays():
    mapped = mmap.mmap(-1, 2)
    mapped[:] = b"\x10\x20"
    data = bytearray([1, 2])
    reduce_together(data, mapped, array.array("B", [4, 4]), (ctypes.c_uint8 * 2)(8, 8))
    assert data == mapped[:] == bytes([29, 46])

    reals = array.array("d", [1.5])
    reduce_together(reals, ctypes.c_double(2.0), memoryview(np.array([4.0])))
    assert reals[0] == 7.5


def test_scalars_empty_arrays_and_slices():
    scalar, parameter = np.array(2.0, np.float32), torch.nn.Parameter(torch.tensor(3.0))
    reduce_together(scalar, parameter)
    assert scalar == parameter.item() == 5

    reduce_together(np.ones((0, 3), np.float32).T, torch.ones(3, 0)[::2])

    whole = torch.ones(3, 2)
    reduce_together(whole[1:2], torch.ones(1, 2).T)
    assert whole.tolist() == [[1, 1], [2, 2], [1, 1]]


@pytest.mark.parametrize("dtype", [[("Odd", "i2"), ("b", "f8")], "datetime64[s]", "U3", "g"])
def test_other_types_are_moved_but_not_summed(dtype):
    sent = np.arange(3).astype(dtype)

    def body(comm):
        received = sent.copy() if comm.rank == 0 else np.zeros_like(sent)
        comm.broadcast(received)
        assert_array_equal(received, sent)
        with pytest.raises(unisono.InvalidArgument, match="opaque"):
            comm.all_reduce(received)

    on_threads(2, body)


def test_a_callable_gets_the_callers_kind_of_array():
    def body(comm):
        tensor = torch.tensor([comm.rank + 3.0])
        comm.all_reduce(tensor, torch.hypot)
        numbers = array.array("i", [12 + 6 * comm.rank])
        comm.all_reduce(numbers, lambda a, b: array.array("i", map(np.gcd, a, b)))
        best = np.array([(comm.rank, 5 - comm.rank)], [("rank", "i4"), ("loss", "f4")])
        comm.all_reduce(best, lambda a, b: np.where(a["loss"] <= b["loss"], a, b))
        return tensor.item(), numbers[0], best[0]["rank"]

    assert on_threads(2, body) == [(5, 6, 1)] * 2


def read_only():
    values = np.ones(2)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: np.ones(4)[::2], "not contiguous"),
        (lambda: np.ones((2, 2), order="F"), "not contiguous"),
        (lambda: torch.ones(2, 2).T, "not contiguous"),
        (lambda: torch.ones(1).expand(2), "not contiguous"),
        (lambda: OnlyDLPack(np.ones(2)[::-1]), "not contiguous"),
        (lambda: np.ones(2, ">f8"), "byte-swapped"),
        (lambda: np.ones(2, ">M8[s]"), "byte-swapped"),
        (read_only, "read-only"),
        (lambda: OnlyDLPack(read_only()), "read-only"),
        (lambda: b"12", "read-only"),
        (lambda: np.array([None]), "Python objects"),
        (lambda: np.zeros(2, [("a", "O")]), "Python objects"),
        (lambda: torch.ones(2).to_sparse(), "sparse"),
        (lambda: torch.ones(2, dtype=torch.cfloat).conj(), "resolve_conj"),
        (lambda: torch.ones(1, dtype=torch.cfloat).conj().imag, "resolve_neg"),
        (lambda: torch.ones(2, device="meta"), "meta|device|memory"),
        (lambda: [1.0, 2.0], "DLPack or buffer-protocol array, not list"),
        (lambda: None, "not NoneType"),
    ],
)
def test_a_refused_array_fails_the_peers_call_too(make, cause):
    def body(comm):
        good = np.ones(2)
        if comm.rank == 0:
            with pytest.raises(unisono.MismatchError, match=f"(?s)rank 1.*({cause})"):
                comm.all_reduce(good)
        else:
            with pytest.raises(unisono.InvalidArgument, match=f"^array .*({cause})"):
                comm.all_reduce(make())
        comm.all_reduce(good)
        assert_array_equal(good, 2)

    on_threads(2, body)


def test_what_is_only_read_may_be_read_only():
    def body(comm):
        out = np.zeros(2)
        comm.all_reduce(read_only(), out=out)
        comm.reduce(out if comm.rank == 0 else read_only())
        received = b"text" if comm.rank == 0 else bytearray(4)
        comm.broadcast(received)
        with pytest.raises(unisono.InvalidArgument, match="out is read-only"):
            comm.all_reduce(out, out=read_only())
        return out.tolist(), bytes(received)

    assert on_threads(2, body) == [([3, 3], b"text"), ([2, 2], b"text")]


@pytest.mark.parametrize(
    ("dtype", "kind"), [(np.int16, np.ndarray), ("float64", np.ndarray), (torch.half, torch.Tensor)]
)
@pytest.mark.parametrize("shape", [(2, 3), (), (0,)])
def test_allocate_gives_zeros_of_the_dtypes_framework(dtype, kind, shape):
    def body(comm):
        shared = comm.allocate(shape, dtype)
        assert (type(shared), shared.shape, shared.dtype) == (kind, shape, dtype)
        shared += comm.rank + 1
        comm.all_reduce(shared)
        return shared

    results = on_threads(2, body)
    gc.collect()
    assert_array_equal(results, np.full((2, *shape), 3))


def test_allocate_without_a_dtype_gives_bytes():
    (comm,) = local_ranks(1)
    raw = comm.allocate(8)
    memoryview(raw).cast("d")[0] = 1.5
    assert np.from_dlpack(raw).view("d") == 1.5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((-1,), "shape"),
        ((1.5,), "shape"),
        (((2**40, 2**40),), "more bytes"),
        ((1, object), "Python objects"),
        ((1, "f", "gpu"), "device must be"),
    ],
)
def test_allocate_refuses(arguments, cause):
    with pytest.raises(unisono.InvalidArgument, match=cause):
        local_ranks(1)[0].allocate(*arguments)


def test_only_gpu_memory_can_be_registered():
    with pytest.raises(unisono.InvalidArgument, match="host memory"):
        unisono.register_gpu_memory(np.ones(2))


@pytest.mark.parametrize(
    ("current", "given", "asked_for"),
    [(None, None, 1), (None, 0, 1), (None, 64, 64), (32, None, -1), (1, 64, -1)],
)
def test_dlpack_orders_streams_only_if_the_current_one_is_unknown(current, given, asked_for):
    claimed = ClaimsGpu(np.ones(2))
    claimed.__cuda_array_interface__ = {"stream": current}
    unisono.Group().on(local_ranks(1)[0]).all_reduce(claimed, stream=given)
    assert claimed.asked_for == asked_for


def test_nccl_refuses_mixed_devices():
    mixed = [ClaimsGpu(np.ones(2)), np.ones(2)]
    assert unisono.nccl.is_available([mixed[0]] * 2)
    assert not unisono.nccl.is_available(mixed)
    with pytest.raises(unisono.InvalidArgument, match=r"\[1\] is on the CPU but tensors\[0\]"):
        unisono.nccl.all_reduce(mixed)
