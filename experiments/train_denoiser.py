"""Train the network that `method="neural"` uses, on a folder of clean 8-bit grey images of one size."""

from pathlib import Path

import numpy as np
import runs
from scipy.ndimage import affine_transform, gaussian_filter, map_coordinates

import multiscale as ms
from multiscale.denoisers import Architecture

SHIPPED = Architecture(widths=(64, 96, 128), blocks=2)
COPIES = 5


def warped(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Turned, stretched and perhaps negated. It shows textures at sizes and angles that a few hundred images lack."""
    turns = [np.linalg.qr(random.standard_normal((2, 2))).Q for _ in range(2)]
    matrix = turns[0] * np.exp(random.uniform(-0.55, 0.25) + random.uniform(-0.3, 0.3, 2)) @ turns[1]
    centre = np.array(image.shape) / 2
    return random.choice([-1, 1]) * affine_transform(image, matrix, centre - matrix @ centre, mode="reflect")


def patterned(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """With a small patch of itself repeated over some regions, on a bent grid: fringes, cloth and masonry.

    Photographs of nature hold few such patterns, and a network that has not met them takes them for noise.
    """

    def smooth(width: float) -> np.ndarray:
        field = gaussian_filter(random.standard_normal(image.shape), width, mode="wrap")
        return field / field.std()

    row, column = random.integers(np.subtract(image.shape, 12))
    rows, columns = random.integers(3, 11, 2)
    patch = image[row : row + rows, column : column + (columns if random.random() < 0.4 else 1)]
    turned = np.tensordot(np.linalg.qr(random.standard_normal((2, 2))).Q, np.indices(image.shape), 1)
    places = random.uniform(0.7, 1.1) * turned + random.uniform(0, 6) * np.array([smooth(20), smooth(20)])
    pattern = map_coordinates((patch - patch.mean()) / (patch.std() + 1), places, mode="grid-wrap")
    region = gaussian_filter((smooth(18) > 0.3).astype(float), 1)
    return (image + random.uniform(5, 30) * region * (1 + 0.3 * smooth(10)) * pattern).astype(np.float32)


def main() -> None:
    parser = runs.options("train_denoiser", __doc__)
    parser.add_argument("images", type=Path, help="a folder, a pattern or a file of clean images")
    parser.add_argument("--key", help="which array, in a file that holds several")
    parser.add_argument("--device", default="cpu")
    arguments = runs.parse(parser)
    images = ms.read_fields(arguments.images, arguments.key)
    random = np.random.default_rng(arguments.seed)
    common = {"device": arguments.device, "seed": arguments.seed, "progress": True}
    denoiser = ms.train_denoiser(
        images,
        architecture=Architecture((16, 16)) if arguments.quick else SHIPPED,
        steps=10 if arguments.quick else 24_000,
        batch=10,
        crop=80,
        rate=0.012,
        checkpoint=arguments.out / "first.safetensors",
        **common,
    )
    # In small crops every pixel is near an edge, which it is not in use: the later stages see larger ones.
    centred = images.astype(np.float32) - np.float32(images.mean())
    second = np.concatenate([centred, centred, *([warped(image, random) for image in centred] for _ in range(COPIES))])
    others = ([change(warped(image, random), random) for image in centred] for change in (patterned,) * 2 + (warped,))
    third = np.concatenate([second[len(images) :], *others])
    for name, copies, sigma, steps in (("second", second, (4, 160), 10_000), ("third", third, (6, 100), 7000)):
        denoiser = ms.train_denoiser(
            copies,
            sigma,
            start=denoiser,
            steps=10 if arguments.quick else steps,
            batch=3,
            crop=176,
            checkpoint=arguments.out / f"{name}.safetensors",
            **common,
        )
    denoiser.module.half().float()  # Halves the file, at no measurable loss.
    denoiser.save(arguments.out / "denoiser.safetensors")
    print(f"final loss {denoiser.training.loss[-1]:.4f}, held out {denoiser.training.validation[-1]:.4f}")
    print(f"the weights are in {arguments.out / 'denoiser.safetensors'}")


if __name__ == "__main__":
    runs.run(main)
