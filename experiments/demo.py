"""Simulate critical φ⁴, fit a model, and compare its samples with held-out fields."""

import time

import runs

import multiscale as ms


def main() -> None:
    arguments = runs.parse(runs.options("demo", __doc__))
    count, size = (100, 16) if arguments.quick else (500, 64)
    training = ms.fields.phi4(count, size, seed=arguments.seed)
    held_out = ms.fields.phi4(count, size, seed=arguments.seed + 1)

    started = time.perf_counter()
    model = ms.fit(training, seed=arguments.seed)
    fitted = time.perf_counter()
    samples = model.sample(count, seed=arguments.seed)
    print(f"{model}\nfitted in {fitted - started:.1f} s; {count} samples in {time.perf_counter() - fitted:.2f} s")
    print("nearest-neighbour coupling: {:.4f} ± {:.4f}, against β = 0.68\n".format(*model.scales[0].coupling(0, 1)))

    report = ms.compare(samples, held_out)
    print(report)
    report.plot().savefig(arguments.out / "report.png")
    model.plot().savefig(arguments.out / "model.png")
    print(f"figures are in {arguments.out}")


if __name__ == "__main__":
    main()
