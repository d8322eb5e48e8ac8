"""Run by test_gpu.py on two ranks."""

import pytest
import torch

import unisono
from unisono import nccl

COUNT = 1 << 18


def late(value):
    """A tensor that the current stream fills only after some 10 ms: a wrong stream sees zeros."""
    tensor = torch.zeros(COUNT, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(20_000_000)
    return tensor.fill_(value)


def expect(tensor, value):
    found = tensor.clone().cpu().unique().tolist()
    assert found == [value], f"expected {value}, found {found}"


def check_types(comm):
    for dtype in torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.cfloat:
        tensor = torch.full((5,), comm.rank + 1.0).to(dtype).cuda()
        comm.all_reduce(tensor)
        assert tensor.cpu().to(torch.cdouble).tolist() == [3] * 5, dtype


def check_the_current_stream_orders_a_call(comm):
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        with torch.cuda.stream(stream):
            tensor = late(comm.rank + 1).requires_grad_()
            comm.all_reduce(tensor)
            expect(tensor.detach(), 3)


def check_a_given_stream(comm):
    stream = torch.cuda.Stream()
    for given in stream, stream.cuda_stream:
        with torch.cuda.stream(stream):
            tensor = late(comm.rank + 1)
        comm.blocking.all_reduce(tensor, stream=given)
        expect(tensor, 3)


def check_work(comm):
    tensor = late(comm.rank + 1)
    comm.async_.all_reduce(tensor, "max").wait()
    expect(tensor, 2)

    tensor, stream = late(1), torch.cuda.Stream()
    comm.async_.all_reduce(tensor).wait(stream=stream)
    with torch.cuda.stream(stream):
        expect(tensor, 2)

    out = torch.empty_like(tensor)
    comm.async_.all_reduce(late(5), out=out)
    torch.zeros_like(tensor)  # This would reuse the input's memory, were it not held.
    comm.synchronize()
    expect(out, 10)


def check_a_ring_and_a_scale_on_the_gpu(comm):
    received = late(0)
    with unisono.Group() as group:
        group.on(comm).send(late(comm.rank + 1), 1 - comm.rank)
        group.on(comm).recv(received, 1 - comm.rank)
    comm.all_reduce(received, unisono.ScaledSum(torch.tensor(comm.rank + 0.5, device="cuda")))
    expect(received, 2 * 0.5 + 1 * 1.5)


def check_mapped_memory(comm):
    shared = comm.allocate(COUNT, torch.float32, "cuda").fill_(1)
    comm.all_reduce(shared)
    expect(shared, 2)

    tensor = late(2)
    assert unisono.register_gpu_memory(tensor)
    comm.all_reduce(tensor)
    assert unisono.deregister_gpu_memory(tensor)
    assert not unisono.deregister_gpu_memory(tensor)
    expect(tensor, 4)


def check_pinned_tensors_are_host_arrays(comm):
    tensor = torch.ones(4).pin_memory()
    comm.all_reduce(tensor, torch.add)
    expect(tensor, 2)


def check_nccl(_comm):
    tensors = [late(1), late(2), late(4)]
    nccl.all_reduce(tensors)
    expect(torch.cat(tensors), 7)

    mixed = [tensors[0], tensors[1].cpu()]
    assert not nccl.is_available(mixed)
    with pytest.raises(unisono.InvalidArgument, match=r"tensors\[1\] is on the CPU"):
        nccl.all_reduce(mixed)
