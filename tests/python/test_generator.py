"""The binding. The numbers themselves are tested in tests/random."""

import copy
import pickle

import numpy as np
import pytest
import torch

import unisono
from unisono import Generator

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_bits_are_philox_and_the_offset_counts_elements():
    generator = Generator(0)
    out = np.empty((2, 2), np.uint32)
    assert generator.bits(out) is out
    assert out.ravel().tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    generator.normal(np.empty(3))
    assert generator.offset == 7
    generator.offset = np.int64(1)
    assert generator.bits(np.empty(1, np.uint32))[0] == 0xE169C58D


@pytest.mark.parametrize("dtype", FLOATS)
def test_parameters_reach_each_distribution(dtype):
    generator = Generator(1, stream=2)
    out = torch.empty(100_000, dtype=dtype)
    generator.uniform(out, low=-1, high=3)
    assert -1 <= out.min().item() < -0.99
    assert 2.98 < out.max().item() < 3
    generator.normal(out, mean=5, std=2)
    assert out.double().mean() == pytest.approx(5, abs=0.03)
    assert out.double().std() == pytest.approx(2, abs=0.03)
    assert generator.bernoulli(out, p=0.25).double().mean() == pytest.approx(0.25, abs=0.01)


def test_integers_and_masks():
    generator = Generator(3)
    assert set(generator.integers(np.empty(200, np.int8), -2, 2)) == {-2, -1, 0, 1}
    assert set(generator.bernoulli(np.empty(200, bool))) == {False, True}


def test_shards_join_up():
    whole = Generator(4).normal(np.empty(10, np.float32))
    for first, count in (0, 3), (3, 0), (3, 7):
        generator = Generator(4)
        shard = generator.normal(np.empty(count, np.float32), shard=(first, 10))
        assert shard.tolist() == whole[first : first + count].tolist()
        assert generator.offset == 10


def test_state_is_saved_copied_and_pickled():
    generator = Generator(2**64 - 1, 6)
    generator.offset = 7
    restored = Generator(0)
    restored.set_state(generator.get_state())
    others = [restored, copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    expected = generator.uniform(np.empty(3)).tolist()
    for other in others:
        assert (other.seed, other.stream, other.offset) == (2**64 - 1, 6, 7)
        assert other.uniform(np.empty(3)).tolist() == expected
    assert repr(generator) == f"<Generator seed={2**64 - 1} stream=6 offset=10>"


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("seed must be an integer from 0", lambda: Generator(-1)),
        ("seed must be an integer from 0", lambda: Generator(None)),
        ("stream must be an integer from 0", lambda: Generator(0, 1.5)),
        ("offset must be", lambda: setattr(Generator(0), "offset", -1)),
        ("read-only", lambda: Generator(0).bits(bytes(4))),
        ("contiguous", lambda: Generator(0).normal(np.empty(4)[::2])),
        ("not int64", lambda: Generator(0).normal(np.empty(4, np.int64))),
        ("high must be an integer", lambda: Generator(0).integers(np.empty(1, int), 0, 2**63)),
        ("a pair", lambda: Generator(0).normal(np.empty(4), shard=(1,))),
        ("32 bytes", lambda: Generator(0).set_state(b"")),
    ],
)
def test_bad_arguments_name_their_cause(cause, call):
    with pytest.raises(unisono.InvalidArgument, match=cause):
        call()


@needs_gpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_gpu_gives_the_hosts_numbers(dtype):
    for method in Generator.uniform, Generator.normal, Generator.bernoulli:
        found = method(Generator(5), torch.empty(10_002, dtype=dtype, device="cuda")[1:])
        assert torch.equal(found.cpu(), method(Generator(5), torch.empty(10_001, dtype=dtype)))


@needs_gpu
def test_a_torch_graph_advances_at_each_replay():
    generator, on_host = Generator(6), Generator(6)
    out = torch.empty(1001, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        generator.normal(out)
    for step in graph.replay, graph.replay, lambda: generator.normal(out), graph.replay:
        step()
        assert torch.equal(out.cpu(), on_host.normal(torch.empty(1001)))
    assert generator.offset == on_host.offset
