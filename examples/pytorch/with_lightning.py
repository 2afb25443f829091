"""Training with Lightning, which starts the ranks: python with_lightning.py [BACKEND [HOOK]]"""

import sys

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.utils.data import DataLoader

import antiphon.torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))

    def on_train_start(self):
        if sys.argv[2:]:  # A built-in hook, such as "bf16".
            antiphon.torch.register_comm_hook(self.trainer.model, sys.argv[2])

    def training_step(self, inputs):
        loss = nn.functional.mse_loss(self.layers(inputs), inputs.sum(1, keepdim=True))
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


lightning.seed_everything(0)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy=DDPStrategy(process_group_backend=sys.argv[1] if sys.argv[1:] else "antiphon"),
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Regression(), DataLoader(torch.randn(6400, 8), 32))
trainer.print(f"result: loss {trainer.callback_metrics['loss'].item()}")
