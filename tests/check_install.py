"""Does an installed copy work? Run it from outside the checkout: it fits, samples, denoises, and has the command."""

from pathlib import Path

import numpy as np

import multiscale as ms
from multiscale.command import main

if Path(__file__).resolve().parents[1] in Path(ms.__file__).resolve().parents:
    raise SystemExit(f"this is the checkout, not an installed copy: {ms.__file__}")
fields = ms.fields.gaussian(40, 16, seed=0)
samples = ms.fit(fields, method="score", seed=0).sample(40, seed=0)
assert 0.8 < samples.std() / fields.std() < 1.2
clean = ms.fields.c_alpha(1, 64, seed=0)[0]
noisy = clean + 0.1 * np.random.default_rng(0).standard_normal(clean.shape)
for method in ("wavelet", "neural"):
    assert np.std(ms.denoise(noisy, method=method) - clean) < 0.04
np.save("noisy.npy", noisy)
main(["denoise", "noisy.npy", "-o", "clean.npy"])
assert np.std(np.load("clean.npy") - clean) < 0.04
