"""The command `antiphon-info`, which a wheel has inside the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("antiphon-info"), sys.argv)
