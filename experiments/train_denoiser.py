"""Train the network that `method="neural"` uses, on a folder of clean 8-bit grey images of one size."""

from pathlib import Path

import numpy as np
import runs
from scipy.ndimage import affine_transform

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


def main() -> None:
    parser = runs.options("train_denoiser", __doc__)
    parser.add_argument("images", type=Path, help="a folder, a pattern or a file of clean images")
    parser.add_argument("--key", help="which array, in a file that holds several")
    parser.add_argument("--device", default="cpu")
    arguments = runs.parse(parser)
    images, random = ms.read_fields(arguments.images, arguments.key), np.random.default_rng(arguments.seed)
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
    # In small crops every pixel is near an edge, which it is not in use: the second stage sees larger ones.
    centred = images.astype(np.float32) - np.float32(images.mean())
    copies = [centred, centred, *([warped(image, random) for image in centred] for _ in range(COPIES))]
    denoiser = ms.train_denoiser(
        np.concatenate(copies),
        (4, 160),
        start=denoiser,
        steps=10 if arguments.quick else 10_000,
        batch=3,
        crop=176,
        checkpoint=arguments.out / "second.safetensors",
        **common,
    )
    denoiser.module.half().float()  # Halves the file, at no measurable loss.
    denoiser.save(arguments.out / "denoiser.safetensors")
    print(f"final loss {denoiser.training.loss[-1]:.4f}, held out {denoiser.training.validation[-1]:.4f}")
    print(f"the weights are in {arguments.out / 'denoiser.safetensors'}")


if __name__ == "__main__":
    runs.run(main)
