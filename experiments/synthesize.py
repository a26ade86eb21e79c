"""Fit a model to the fields in a file, a folder or a pattern, sample it, and compare the samples with the data."""

from pathlib import Path

import numpy as np
import runs

import multiscale as ms

ENOUGH_TO_HOLD_OUT = 16


def main() -> None:
    parser = runs.options("synthesize", __doc__)
    parser.add_argument("file", type=Path, help="one field, or a stack of them")
    runs.add_reading_options(parser)
    parser.add_argument("--count", type=int, default=32, help="how many samples to draw")
    parser.add_argument("--ndim", type=int, default=2, help="1 for series, 2 for maps, 3 for cubes")
    parser.add_argument("--wavelet")
    arguments = runs.parse(parser)
    training = real = ms.read_fields(arguments.file, arguments.key, arguments.missing)
    if real.ndim > arguments.ndim and len(real) >= ENOUGH_TO_HOLD_OUT:
        training, real = np.split(real, [len(real) * 3 // 4])
        print(f"fitting {len(training)} fields, and comparing with the {len(real)} that are held out")
    else:
        print("too few fields to hold any out: comparing with the training data")

    method = "score" if arguments.quick else "mle"
    model = ms.fit(training, ndim=arguments.ndim, wavelet=arguments.wavelet, method=method, seed=arguments.seed)
    model.save(arguments.out / "model.safetensors")
    samples = model.sample(arguments.count, seed=arguments.seed)
    np.save(arguments.out / "samples.npy", samples)
    report = ms.compare(samples, real, ndim=arguments.ndim)
    report.plot().savefig(arguments.out / "report.png")
    model.plot().savefig(arguments.out / "model.png")
    print(f"{model}\n\n{report}\nthe model, the samples and the figures are in {arguments.out}")


if __name__ == "__main__":
    runs.run(main)
