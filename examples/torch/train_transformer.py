"""Trains a small transformer with DDP and with FSDP2, and prints the time of a step.

python train_transformer.py                     # 4 ranks on the CPU
python train_transformer.py --device cuda       # 4 ranks on one GPU
python train_transformer.py --backend gloo      # the same program with one word changed
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

# The ranks are forked, so an import that looks for a GPU must not start CUDA.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
import torch._dynamo  # Optimizers import it; once before the fork is quicker.
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import unisono.torch  # noqa: F401  (Not needed from torch 2.14 on.)

VOCABULARY = 256
CONTEXT = 32
SEQUENCES_PER_RANK = 2


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, tokens.device)
        hidden = self.tokens(tokens) + self.positions.weight
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        logits: Tensor = self.head(hidden)
        return logits


def distribute(model: Transformer, style: str, device: torch.device) -> nn.Module:
    if style == "ddp":
        return DistributedDataParallel(model, gradient_as_bucket_view=True)
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for module in [*model.layers, model]:
        # On the CPU, this puts FSDP2's buffers in memory that the ranks share.
        fully_shard(module, mesh=mesh).set_allocate_memory_from_process_group_for_comm(True)
    return model


def train(style: str, device: torch.device, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model = distribute(Transformer(options.width, options.layers).to(device), style, device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    # The task is to count: each token is followed by the next.
    starts = torch.arange(SEQUENCES_PER_RANK) + SEQUENCES_PER_RANK * dist.get_rank()
    text = ((starts[:, None] * CONTEXT + torch.arange(CONTEXT + 1)) % VOCABULARY).to(device)

    losses, seconds = [], []
    for _ in range(options.steps):
        start = time.perf_counter()
        loss = nn.functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # Also waits for the GPU.
        seconds.append(time.perf_counter() - start)

    if dist.get_rank() == 0:
        milliseconds = 1e3 * statistics.median(seconds[2:])  # DDP rebuilds its buckets in step 2.
        print(
            f"{style} on {options.backend}: {milliseconds:.1f} ms a step, "
            f"loss {losses[0]:.3f} to {losses[-1]:.3f}",
            flush=True,
        )


def run_rank(rank: int, store: Path, options: argparse.Namespace) -> None:
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Parts of torch use any GPU that they see.
        device = torch.device("cpu")
    else:
        device = torch.device("cuda", 0)
        torch.cuda.set_device(device)
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // options.ranks))
    dist.init_process_group(options.backend, store.as_uri(), rank=rank, world_size=options.ranks)
    for style in [options.style] if options.style else ["ddp", "fsdp2"]:
        train(style, device, options)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", default="unisono")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--style", choices=["ddp", "fsdp2"], help="default: both")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--width", type=int, default=256, help="a multiple of 4")
    parser.add_argument("--layers", type=int, default=4)
    options = parser.parse_args()
    if options.steps < 3 or options.ranks < 1 or options.width < 4 or options.width % 4:
        parser.error("it takes at least 3 steps and 1 rank, and a width that is a multiple of 4")

    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(  # type: ignore[attr-defined,no-untyped-call]
            run_rank, (Path(folder, "store"), options), options.ranks, start_method="fork"
        )


if __name__ == "__main__":
    main()
