"""Training with Fabric, which starts the ranks: python with_fabric.py [BACKEND [HOOK]]"""

import sys

import torch
from lightning.fabric import Fabric
from lightning.fabric.strategies import DDPStrategy
from torch import nn

import antiphon.torch

strategy = DDPStrategy(process_group_backend=sys.argv[1] if sys.argv[1:] else "antiphon")
fabric = Fabric(accelerator="cpu", devices=2, strategy=strategy)
fabric.launch()

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))
model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters(), lr=0.01))
if sys.argv[2:]:  # A built-in hook, such as "bf16".
    antiphon.torch.register_comm_hook(model, sys.argv[2])

torch.manual_seed(1 + fabric.global_rank)
for _ in range(100):
    inputs = torch.randn(32, 8)
    loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
    optimizer.zero_grad()
    fabric.backward(loss)
    optimizer.step()

# The mean of bools is true if any rank's is, as for a request to stop early.
flags = fabric.all_reduce(torch.tensor([True, fabric.global_rank == 1, False]))
fabric.print(f"result: loss {fabric.all_reduce(loss.detach()).item()} and flags {flags.tolist()}")
