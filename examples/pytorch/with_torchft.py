"""Training that goes on while replicas die and return, with torchft.

torchft_lighthouse --min_replicas 2 --bind localhost:29510 &
export TORCHFT_LIGHTHOUSE=http://localhost:29510
for name in a b c; do torchrun --standalone with_torchft.py $name [BACKEND] & done
"""

import sys
from datetime import timedelta

import torch
import torchft
from torch import nn

from antiphon.torchft import ProcessGroupAntiphon

STEPS = 200
name = sys.argv[1]
backend = sys.argv[2] if sys.argv[2:] else "antiphon"
Group = {"antiphon": ProcessGroupAntiphon, "gloo": torchft.ProcessGroupGloo}[backend]

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))
sgd = torch.optim.SGD(model.parameters(), lr=0.01)  # It has no state to recover.
manager = torchft.Manager(
    Group(timeout=timedelta(seconds=10)),
    load_state_dict=model.load_state_dict,
    state_dict=model.state_dict,
    min_replica_size=2,
    use_async_quorum=False,  # A new replica gets the weights before its first step.
    replica_id=name,
)
optimizer = torchft.Optimizer(manager, sgd)

while manager.current_step() < STEPS:
    optimizer.zero_grad()  # Finds this step's replicas.
    print(f"step {manager.current_step()}, {manager.num_participants()} replicas", flush=True)
    torch.manual_seed(STEPS * (manager.participating_rank() or 0) + manager.current_step())
    inputs = torch.randn(32, 8)
    nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
    # torchft's own DistributedDataParallel fails when a replica is lost, on any backend.
    for work in [manager.allreduce(each.grad) for each in model.parameters()]:
        work.wait()
    optimizer.step()  # Skipped if a replica has been lost.

inputs = torch.eye(8)
print(f"result: loss {nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).item()}")
manager.shutdown()
