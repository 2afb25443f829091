"""Fine-tuning with Hugging Face's Trainer: torchrun --nproc-per-node 2 with_trainer.py [BACKEND]"""

import sys
import tempfile

import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import antiphon.torch  # noqa: F401  Not needed from torch 2.14, once the package is installed.

MODEL = "distilbert/distilgpt2"

# The Trainer knows only torch's own backends, but it reuses an initialised process group.
dist.init_process_group(sys.argv[1] if sys.argv[1:] else "antiphon")

tokenizer = AutoTokenizer.from_pretrained(MODEL)
sums = [tokenizer(f"{a} plus {b} is {a + b}")["input_ids"] for a in range(6) for b in range(6)]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, use_cpu=True, max_steps=4, per_device_train_batch_size=4, save_strategy="no"
    )
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(MODEL),
        arguments,
        train_dataset=[{"input_ids": tokens, "labels": tokens} for tokens in sums],
    )
    loss = trainer.train().training_loss

if dist.get_rank() == 0:
    print(f"result: loss {loss} on {arguments.world_size} ranks")
dist.destroy_process_group()
