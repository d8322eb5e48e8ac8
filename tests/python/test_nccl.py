from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from rank_runners import on_processes

import unisono
from unisono import nccl


def tensors():
    return [torch.tensor([1.0, 5.0, 2.0]) + rank for rank in range(3)]


def values(tensor_list):
    return [tensor.tolist() for tensor in tensor_list]


def test_constants_and_version():
    assert (nccl.SUM, nccl.PRODUCT, nccl.MAX, nccl.MIN) == (0, 1, 2, 3)
    assert nccl.version() == tuple(int(part) for part in unisono.__version__.split("."))


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (nccl.SUM, [6, 18, 9]),
        (nccl.PRODUCT, [6, 210, 24]),
        (nccl.MAX, [3, 7, 4]),
        (nccl.MIN, [1, 5, 2]),
    ],
)
def test_every_call_honours_op(op, expected):
    everywhere, at_root, inputs = tensors(), tensors(), tensors()
    outputs = [torch.zeros(1) for _ in inputs]
    nccl.all_reduce(everywhere, op)
    nccl.reduce(at_root, root=1, op=op)
    nccl.reduce_scatter(outputs, inputs, op=op)
    assert values(everywhere) == [expected] * 3
    assert values(at_root) == [[1, 5, 2], expected, [3, 7, 4]]
    assert torch.cat(outputs).tolist() == expected
    assert values(inputs) == values(tensors())


def test_broadcast_and_all_gather():
    copies, gathered = tensors(), tensors()
    nccl.broadcast(copies, root=2)
    nccl.all_gather(gathered)
    assert values(copies) == [[3, 7, 4]] * 3
    assert values(gathered) == [[1, 6, 4]] * 3


def test_any_number_of_any_arrays():
    for size in range(12):
        arrays = [np.ones(2) for _ in range(size)]
        assert nccl.is_available(arrays)
        nccl.all_reduce(iter(arrays))
        assert values(arrays) == [[size, size]] * size


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([torch.ones(2), torch.ones(2).to_sparse()], r"tensors\[1\] is sparse"),
        ([torch.ones(2, 2).T, torch.ones(4)], r"tensors\[0\] is not contiguous"),
        ([torch.ones(2), None], r"tensors\[1\] must be a DLPack"),
        (torch.ones(2, 2), "must be a list of tensors"),
        (7, "must be a list of tensors"),
    ],
)
def test_what_is_not_available_is_refused_with_the_reason(bad, cause):
    assert nccl.is_available(bad) is False
    with pytest.raises(unisono.InvalidArgument, match=cause):
        nccl.all_reduce(bad)


def test_other_mistakes_leave_the_next_call_working():
    good = tensors()
    with pytest.raises(unisono.InvalidArgument, match="op must be SUM"):
        nccl.all_reduce(good, 4)
    with pytest.raises(unisono.InvalidArgument, match="root"):
        nccl.broadcast(good, 3)
    with pytest.raises(unisono.InvalidArgument, match="equally many, not 2 and 3"):
        nccl.reduce_scatter(good[:2], good)
    with pytest.raises(unisono.MismatchError):
        nccl.all_reduce([*good[:2], torch.ones(4)])
    nccl.all_reduce(good)
    assert values(good) == [[6, 18, 9]] * 3


def test_an_operator_of_torch_is_not_taken_for_ours_of_the_same_number():
    with pytest.raises(unisono.InvalidArgument, match="op must be SUM"):
        nccl.all_reduce(tensors(), torch.distributed.ReduceOp.AVG)


def test_threads_may_call_at_once():
    def run(number):
        arrays = [np.array([number]), np.array([number])]
        nccl.all_reduce(arrays)
        return values(arrays)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(200))) == [[[2 * n]] * 2 for n in range(200)]


def test_init_rank_spans_processes():
    source = """
        from unisono import nccl
        world = join()
        uid = bytearray(nccl.unique_id())
        world.broadcast(uid)
        comm = nccl.init_rank(2, uid, world.rank)
        array = np.full(2, comm.rank + 2.0)
        try:
            nccl.all_reduce([array], 9 * comm.rank, comms=comm)
        except unisono.Error as error:
            print(type(error).__name__)
        nccl.all_reduce([array], nccl.PRODUCT, comms=[comm])
        print(array)
    """
    assert on_processes(2, source) == ["MismatchError\n[6. 6.]", "InvalidArgument\n[6. 6.]"]
