"""Write four noisy recordings to the folder `data`. Each is ten seconds of one tone."""

from pathlib import Path

import numpy as np

RATE = 48_000  # Samples per second.

Path("data").mkdir(exist_ok=True)
time = np.arange(10 * RATE) / RATE
for number, hertz in enumerate([220, 440, 880, 1760]):
    noise = np.random.default_rng(number).normal(scale=3, size=time.size)
    np.save(f"data/take-{number}.npy", np.sin(2 * np.pi * hertz * time) + noise)
