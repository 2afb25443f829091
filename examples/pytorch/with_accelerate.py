"""Training with Accelerate: torchrun --nproc-per-node 2 with_accelerate.py [BACKEND]"""

import sys

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

import antiphon.torch  # noqa: F401  Not needed from torch 2.14, once the package is installed.

# Accelerate knows only torch's own backends, but it reuses an initialised process group.
dist.init_process_group(sys.argv[1] if sys.argv[1:] else "antiphon")
accelerator = Accelerator(cpu=True)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))
model, optimizer, batches = accelerator.prepare(
    model, torch.optim.Adam(model.parameters(), lr=0.01), DataLoader(torch.randn(6400, 8), 32)
)
for inputs in batches:
    loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
    optimizer.zero_grad()
    accelerator.backward(loss)
    optimizer.step()

losses = accelerator.gather(loss.detach())
accelerator.print(f"result: loss {losses.mean().item()} on {len(losses)} ranks")
accelerator.end_training()
