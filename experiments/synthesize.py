"""Run the `multiscale` command on a file, a folder or a pattern: fit, sample, and compare the samples with the data."""

import runs

import multiscale as ms
from multiscale.command import main as multiscale


def main() -> None:
    parser = runs.options("synthesize", __doc__)
    parser.add_argument("file", help="one field, or a stack of them")
    runs.add_reading_options(parser)
    parser.add_argument("--count", type=int, default=32, help="how many samples to draw")
    parser.add_argument("--ndim", type=int, default=2, help="1 for series, 2 for maps, 3 for cubes")
    parser.add_argument("--wavelet")
    arguments = runs.parse(parser)

    def passed(*names: str) -> list[str]:
        return [f"--{name}={getattr(arguments, name)}" for name in names if getattr(arguments, name) is not None]

    model, samples, report = (str(arguments.out / name) for name in ("model.safetensors", "samples.npy", "report.png"))
    reading, quick = passed("key", "missing", "ndim"), ["--method=score"] * arguments.quick
    multiscale(["fit", arguments.file, *reading, *passed("wavelet", "seed"), *quick, "--overwrite", "-o", model])
    multiscale(["sample", model, *passed("count", "seed"), "--overwrite", "-o", samples])
    multiscale(["compare", samples, arguments.file, *reading, "--overwrite", "-o", report])
    if (fitted := ms.load(model)).scales:
        fitted.plot().savefig(arguments.out / "model.png")
    print(f"the model, the samples and the figures are in {arguments.out}")


if __name__ == "__main__":
    main()
