"""Which basis does a trained network shrink in? Eigenvectors of its Jacobian on a C^α image and on a disc."""

import numpy as np
import runs
from matplotlib.figure import Figure

import multiscale as ms
from multiscale.denoisers import Architecture, adaptive_basis

SIZE, SIGMA, SHOWN = 32, 0.1, 8
DISC = {"row": 15.2, "column": 16.6, "radius": 8.3, "inside": 0.6, "outside": -0.5}


def tangents() -> np.ndarray:
    """The derivatives of the disc in its five parameters."""

    def moved(name: str, step: float) -> np.ndarray:
        return ms.fields.disc(SIZE, **DISC | {name: DISC[name] + step})

    return np.array([moved(name, 0.05) - moved(name, -0.05) for name in DISC])


def main() -> None:
    arguments = runs.parse(runs.options("adaptive_bases", __doc__))
    seed, (count, steps) = arguments.seed, (16, 5) if arguments.quick else (5000, 4000)
    curved = ms.fields.c_alpha(count + 1, SIZE, 4, seed)
    cases = {
        "C⁴ image": (curved[1:], curved[0]),
        "disc": (ms.fields.discs(count, SIZE, seed), ms.fields.disc(SIZE, **DISC)),
    }
    figure = Figure(figsize=(15, 5.4), layout="constrained")
    rows = figure.subplots(3, SHOWN + 2)
    noise = SIGMA * np.random.default_rng(seed).standard_normal((SIZE, SIZE))

    def show(axis, vector: np.ndarray, title: str) -> None:
        axis.imshow(vector, "RdBu_r", vmin=-np.abs(vector).max(), vmax=np.abs(vector).max())
        axis.set(title=title, xticks=[], yticks=[])

    for (first, *middle, last), (name, (training, clean)) in zip(rows, cases.items(), strict=False):
        network = ms.train_denoiser(
            training, (0.02, 0.5), architecture=Architecture((32, 48, 64)), steps=steps, batch=16, seed=seed
        )
        basis = adaptive_basis(network, clean + noise, SIGMA, 30, seed=seed)
        first.imshow(clean + noise, "gray")
        first.set(title=f"noisy {name}", xticks=[], yticks=[])
        for axis, vector, value in zip(middle, basis.vectors, basis.eigenvalues, strict=False):
            show(axis, vector, f"λ = {value:.2f}")
        last.plot(np.arange(1, 31), basis.eigenvalues, ".")
        last.set(title="eigenvalues", ylim=(0, None))
        print(f"{name}: {(basis.eigenvalues > 0.5).sum()} eigenvalues above ½, asymmetry {basis.asymmetry:.2f}")
    for axis, tangent, name in zip(rows[2, 1:], tangents(), DISC, strict=False):
        show(axis, tangent, f"∂ / ∂ {name}")
    for axis in (rows[2, 0], *rows[2, 1 + len(DISC) :]):
        axis.remove()
    space = np.linalg.qr(tangents().reshape(len(DISC), -1).T).Q
    share = np.mean(np.sum((basis.vectors[:SHOWN].reshape(SHOWN, -1) @ space) ** 2, 0))
    print(f"the leading {SHOWN} eigenvectors hold {share:.0%} of the disc's tangent space")
    figure.savefig(arguments.out / "adaptive_bases.png")


if __name__ == "__main__":
    main()
