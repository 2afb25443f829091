"""Checks that each error text in the first column of docs/troubleshooting.md is in the sources."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

sources = "".join(
    file.read_text()
    for folder in ("actors", "python/antiphon", "runtime", "transport")
    for file in (ROOT / folder).rglob("*")
    if file.suffix in (".cpp", ".hpp", ".py")
)
joined = re.sub(r'"\s*\n\s*f?"', "", sources)  # A long string continues on the next line.
quoted = re.findall(r'^\| "(.*?)" \|', (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
missing = [part for text in quoted for part in text.split("…") if part.strip() not in joined]
if missing or not quoted:
    sys.exit(f"of {len(quoted)} quoted errors, the sources lack these parts: {missing}")
