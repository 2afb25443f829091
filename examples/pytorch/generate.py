"""Tensor-parallel text generation: torchrun --nproc-per-node 2 generate.py [BACKEND]

Each rank holds a share of every feed-forward block, and an all-reduce adds the shares' outputs. The
model's three key-value heads cannot be split in two, so every rank computes all of the attention.
"""

import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import AutoModelForCausalLM, AutoTokenizer

import antiphon.torch  # noqa: F401  Not needed from torch 2.14, once the package is installed.

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 64

dist.init_process_group(sys.argv[1] if sys.argv[1:] else "antiphon")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))

model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
plan = {
    "gate_proj": ColwiseParallel(),
    "up_proj": ColwiseParallel(),
    "down_proj": RowwiseParallel(),
}
for layer in model.model.layers:
    parallelize_module(layer.mlp, mesh, plan)

tokenizer = AutoTokenizer.from_pretrained(MODEL)
prompt = tokenizer("The capital of France is", return_tensors="pt")
model.generate(**prompt, max_new_tokens=2, do_sample=False)  # Warms up.
start = time.perf_counter()
output = model.generate(**prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False)
seconds = time.perf_counter() - start

if dist.get_rank() == 0:
    print(f"result: {tokenizer.decode(output[0])!r}")
    print(f"speed: {TOKENS / seconds:.1f} tokens a second")
dist.destroy_process_group()
