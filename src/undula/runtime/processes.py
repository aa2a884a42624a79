"""The processes of one run: a single one, or those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from undula.errors import UndulaError

Value = TypeVar("Value")
PATIENCE = timedelta(days=7)
"""One process may wait for another's whole share of a folder. One that dies is noticed at once."""


@dataclass(frozen=True)
class Processes:
    rank: int
    count: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """Whether this is the process that reads and writes a shared output."""
        return self.rank == 0

    def share(self, batch_size: int) -> range:
        """This process's places in a batch."""
        if batch_size % self.count:
            raise UndulaError(
                f"A batch of {batch_size} cannot be split between {self.count} processes; "
                f"make --batch-size a multiple of {self.count}."
            )
        size = batch_size // self.count
        return range(self.rank * size, (self.rank + 1) * size)

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, in rank order, for every process."""
        values: list[Any] = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_leader(self, value: Value) -> Value:
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values)
        return values[0]


@contextmanager
def joining(device: torch.device) -> Iterator[Processes]:
    count = int(os.environ.get("WORLD_SIZE", "1"))
    if count == 1:
        yield Processes(0, 1, device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield Processes(distributed.get_rank(), count, device)
    finally:
        distributed.destroy_process_group()
