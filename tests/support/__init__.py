"""What the tests share: forced routes, seeded problems and the CUDA emulator."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"
