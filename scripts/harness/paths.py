"""Places in the checkout."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DAGS = ROOT / "dags"
CONSTRAINTS = ROOT / "constraints.txt"
LOCAL = ROOT / ".local"
