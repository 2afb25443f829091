"""Training with sharded weights: torchrun --nproc-per-node 2 fsdp.py [BACKEND]"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import antiphon.torch  # noqa: F401  Not needed from torch 2.14, once the package is installed.

dist.init_process_group(sys.argv[1] if sys.argv[1:] else "antiphon")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))
for module in model[0], model:
    fully_shard(module, mesh=mesh)
    # The collectives' buffers are then in shared memory. Other backends ignore this.
    module.set_allocate_memory_from_process_group_for_comm(True)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

torch.manual_seed(1 + dist.get_rank())
for _ in range(100):
    inputs = torch.randn(32, 8)
    loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if dist.get_rank() == 0:
    print(f"result: loss {loss.item()}")
dist.destroy_process_group()
