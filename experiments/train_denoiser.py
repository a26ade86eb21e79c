"""Train the network that `method="neural"` uses, on a folder of clean grey photographs of one size.

A few hundred photographs would be learned by heart, so most of the training fields are warped copies of them, or
synthetic. One photograph in 25 enters none of these, and is held out.
"""

from math import ceil, log, pi, sqrt
from pathlib import Path

import numpy as np
import runs
import torch
from scipy.fft import dctn, idctn
from torch import Tensor
from torch.nn import functional

import multiscale as ms
from multiscale.denoisers import Architecture, NeuralDenoiser

SHIPPED = Architecture(widths=(96, 128, 192), blocks=2)
STEPS, BATCH, CROP, RATE = 12_000, 48, 160, 0.01
FIELDS = 30_000
SHARES = {"photographs": 0.15, "warped": 0.5, "dead_leaves": 0.3, "random_fields": 0.05}
HELD_OUT = 25  # `train_denoiser` holds out the first of every so many fields.
FIELDS_AT_ONCE = 128
LEAVES = 80


class Sources:
    """Makes fields (count, *shape) of each kind, from photographs of zero mean and unit deviation."""

    def __init__(self, photographs: np.ndarray, seed: int, device: str) -> None:
        self.shape, self.device = photographs.shape[1:], device
        self.generator = torch.Generator(device).manual_seed(seed)
        self.originals = torch.tensor(photographs, device=device)
        # Interpolation would blur the finest detail, unless it starts from a band-limited copy on a finer grid.
        self.fine_shape = [2 * side for side in self.shape]
        cosines = dctn(photographs, axes=(1, 2), norm="forward")
        self.enlarged = torch.tensor(idctn(cosines, s=self.fine_shape, axes=(1, 2), norm="forward"), device=device)
        across = ceil(sqrt(len(photographs)))
        tiles = self.enlarged[torch.arange(across**2) % len(photographs)].unflatten(0, (across, across))
        self.mosaic = tiles.transpose(1, 2).reshape(across * self.fine_shape[0], -1)

    def photographs(self, count: int) -> Tensor:
        """As they are, but for their tones."""
        return self.toned(self.any_of(self.originals, count))

    def warped(self, count: int) -> Tensor:
        """Photographs turned, stretched and moved, which shows their textures at other sizes and angles."""
        steps = self.log_uniform(0.55, 1.3, count, 1, 1) * self.log_uniform(0.8, 1.25, count, 1, 2)
        maps = self.rotations(count) * steps @ self.rotations(count)
        places = self.places(self.shape) @ maps[:, None] / self.half_sides() + self.uniform(-0.4, 0.4, count, 1, 1, 2)
        return self.toned(interpolated(self.any_of(self.enlarged, count), places))

    def random_fields(self, count: int) -> Tensor:
        """Gaussian fields with power-law spectra, skewed by sinh or exp to various degrees."""
        gaussian = self.gaussian(count, self.shape, self.uniform(1.5, 5, count, 1, 1))
        rise, fall = self.uniform(0.01, 1, 2, count, 1, 1)
        return self.toned(standardised((rise * gaussian).exp() - (-fall * gaussian).exp()))

    def dead_leaves(self, count: int) -> Tensor:
        """Shapes of all sizes that hide each other (Achddou, Gousseau and Ladjal, 2021), seen through a slight blur."""
        bends = self.gaussian(2 * count, self.fine_shape, 6).unflatten(0, (count, 2)).movedim(1, -1)
        places = self.places(self.fine_shape) + self.log_uniform(0.3, 15, count, 1, 1, 1) * bends
        centres = self.uniform(-1.1, 1.1, count, LEAVES, 2) * self.half_sides()
        top = self.top_leaves(places, centres)
        offsets = places - of_leaf(centres, top)
        slopes = self.normal(count, LEAVES, 2) * self.log_uniform(3e-4, 0.02, count, LEAVES, 1)
        greys = self.normal(count, LEAVES) * self.log_uniform(0.3, 1.2, count, 1)
        fine = of_leaf(greys, top) + (of_leaf(slopes, top) * offsets).sum(-1) + self.textures(offsets, top)
        return self.blurred(fine)[:, ::2, ::2]

    def top_leaves(self, places: Tensor, centres: Tensor) -> Tensor:
        """Which leaf is seen at each place. They are ellipses and rectangles, and the larger tend to lie lower."""
        count = len(places)
        radii = self.log_uniform(0.02, 0.8, count, LEAVES).sort(descending=True).values * max(self.shape)
        radii = radii * self.log_uniform(0.4, 1.5, count, LEAVES)
        aspects = self.uniform(0, 1, count, LEAVES).square().mul(log(30)).exp()
        axes = torch.stack([radii, radii / aspects], -1)
        frames = self.rotations(count, LEAVES) / axes[:, :, None]
        is_round = self.uniform(0, 1, count, LEAVES) < self.uniform(0, 1, count, 1)
        covered = self.uniform(0.15, 1, count) * LEAVES
        x, y = places.movedim(-1, 0).contiguous()
        top = torch.zeros_like(x, dtype=torch.long)
        for leaf in range(1, LEAVES):
            frame, centre = frames[:, leaf, :, :, None, None], centres[:, leaf, :, None, None]
            dx, dy = x - centre[:, 0], y - centre[:, 1]
            u, v = ((dx * frame[:, 0, axis]).addcmul_(dy, frame[:, 1, axis]).square_() for axis in range(2))
            inside = torch.where(is_round[:, leaf, None, None], u + v, u.maximum(v)) < 1
            top.masked_fill_(inside & (leaf < covered)[:, None, None], leaf)
        return top

    def textures(self, offsets: Tensor, top: Tensor) -> Tensor:
        """Each leaf is plain, or bears a piece of a photograph, a random texture, or a periodic one."""
        count = len(top)
        frames = self.rotations(count, LEAVES) * self.log_uniform(0.6, 1.4, count, LEAVES, 1, 2)
        turned = (offsets[..., None] * of_leaf(frames, top)).sum(-2)
        mosaic_half_sides = offsets.new_tensor(self.mosaic.shape[::-1]) / 4
        places = turned / mosaic_half_sides + of_leaf(self.uniform(-1, 1, count, LEAVES, 2), top)
        pieces = interpolated(self.mosaic[None], places.flatten(0, 1)[None]).view_as(top)
        grain = self.gaussian(count, self.shape, self.uniform(0.5, 3.5, count, 1, 1))
        grain = interpolated(grain, turned / self.half_sides())
        kinds = [torch.zeros_like(pieces), pieces, grain, self.periodic(turned, top)]
        contrasts = self.log_uniform(0.04, 0.8, count, LEAVES, len(kinds))
        contrasts[..., 1] = self.uniform(-1.1, 1.1, count, LEAVES)
        odds = self.uniform(0, 1, count, 1, len(kinds)) * offsets.new_tensor([1, 1.5, 0.7, 1.2])
        chosen = (odds * self.uniform(0, 1, count, LEAVES, len(kinds))).argmax(-1)
        return (torch.stack(kinds, -1) * of_leaf(contrasts * functional.one_hot(chosen, len(kinds)), top)).sum(-1)

    def periodic(self, places: Tensor, top: Tensor) -> Tensor:
        """Stripes and lattices, from sinusoidal to sharp."""
        count = len(top)
        periods = self.log_uniform(3, 20, count, LEAVES, 1) * self.log_uniform(0.8, 1.25, count, LEAVES, 2)
        first, second = (2 * pi * places / of_leaf(periods, top)).sin().unbind(-1)
        crossing = of_leaf(self.uniform(-1.5, 1, count, LEAVES, 2).clamp(min=0), top)
        waves = first + second * (crossing[..., 0] + crossing[..., 1] * first)
        sharpness = of_leaf(self.log_uniform(0.3, 4, count, LEAVES), top)
        bias = of_leaf(self.uniform(-0.7, 0.7, count, LEAVES), top)
        return (sharpness * (waves + bias)).tanh() / sharpness.tanh()

    def blurred(self, fine: Tensor) -> Tensor:
        """By a Gaussian whose deviation is 0.35 to 1 pixel of the final grid."""
        lags = torch.arange(-6, 7, device=self.device) / 2
        kernels = (-((lags / self.log_uniform(0.35, 1, len(fine), 1)) ** 2) / 2).softmax(1)
        for _ in range(2):
            padded = functional.pad(fine, (6, 6), "reflect")
            fine = sum(kernels[:, tap, None, None] * padded[..., tap : tap + fine.shape[2]] for tap in range(13)).mT
        return fine

    def toned(self, fields: Tensor) -> Tensor:
        """Through a random rising curve, with another contrast, and negated one time in four."""
        bend, phase = self.uniform(-0.4, 0.4, len(fields), 1, 1), self.uniform(0, 2 * pi, len(fields), 1, 1)
        signs = self.uniform(-1, 3, len(fields), 1, 1).sign()
        return signs * self.log_uniform(0.75, 1.3, len(fields), 1, 1) * (fields + bend * (fields + phase).sin())

    def gaussian(self, count: int, shape: list[int], slopes: Tensor | float) -> Tensor:
        """Fields of unit deviation, whose power falls as |k|^−slope."""
        rows, columns = torch.fft.fftfreq(shape[0]), torch.fft.rfftfreq(shape[1])
        waves = rows[:, None].hypot(columns).clamp(min=1 / max(shape)).to(self.device)
        spectra = torch.fft.rfft2(self.normal(count, *shape)) * waves ** (-slopes / 2)
        return standardised(torch.fft.irfft2(spectra, shape))

    def places(self, shape: list[int]) -> Tensor:
        """The (x, y) of a grid of this shape over a field, in the field's pixels from its centre."""
        y, x = ((2 * torch.arange(side, device=self.device) + 1) / side - 1 for side in shape)
        return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1) * self.half_sides()

    def half_sides(self) -> Tensor:
        return self.originals.new_tensor(self.shape[::-1]) / 2

    def rotations(self, *shape: int) -> Tensor:
        """Matrices (*shape, 2, 2). One in three keeps the axes, which photographs favour."""
        angles = self.uniform(0, 2 * pi, *shape) * (self.uniform(0, 3, *shape) > 1)
        return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], -1).unflatten(-1, (2, 2))

    def any_of(self, fields: Tensor, count: int) -> Tensor:
        return fields[torch.randint(len(fields), (count,), generator=self.generator, device=self.device)]

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape, generator=self.generator, device=self.device)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(log(low), log(high), *shape).exp()


def of_leaf(values: Tensor, top: Tensor) -> Tensor:
    """From values (count, leaves, ...), those of the top leaf at each place."""
    return values[torch.arange(len(top), device=top.device)[:, None, None], top]


def interpolated(fields: Tensor, places: Tensor) -> Tensor:
    """At places (count, rows, columns, 2). A field spans −1 to 1, and is mirrored beyond."""
    return functional.grid_sample(fields[:, None], places, "bicubic", "reflection", align_corners=False)[:, 0]


def standardised(fields: Tensor) -> Tensor:
    return (fields - fields.mean((1, 2), keepdim=True)) / fields.std((1, 2), keepdim=True)


def training_stack(images: np.ndarray, count: int, shares: dict[str, float], seed: int, device: str) -> np.ndarray:
    """`count` fields, with the held-out photographs at the rows that `train_denoiser` holds out."""
    if images.ndim != 3 or len(images) < 2:
        raise ValueError(f"training needs two grey images or more, and these have shape {images.shape}")
    photographs = ((images - images.mean(dtype=float)) / images.std(dtype=float)).astype(np.float32)
    sources = Sources(np.delete(photographs, np.s_[::HELD_OUT], 0), seed, device)
    stack = np.empty((count, *images.shape[1:]), np.float32)
    stack[::HELD_OUT] = np.resize(photographs[::HELD_OUT], stack[::HELD_OUT].shape)
    rows = np.delete(np.arange(count), np.s_[::HELD_OUT])
    ends = (np.cumsum(list(shares.values())) * len(rows)).astype(int)
    for kind, own in zip(shares, np.split(rows, ends[:-1]), strict=True):
        for first in range(0, len(own), FIELDS_AT_ONCE):
            some = own[first : first + FIELDS_AT_ONCE]
            stack[some] = getattr(sources, kind)(len(some)).numpy(force=True)
    return stack


def psnr(denoiser: NeuralDenoiser, images: np.ndarray, sigma: float) -> float:
    """The mean over 8-bit images, in dB."""
    noisy = images + sigma * np.random.default_rng(0).standard_normal(images.shape)
    errors = np.square(ms.denoise(noisy, sigma, method=denoiser) - images).mean((1, 2))
    return float(np.mean(10 * np.log10(255**2 / errors)))


def main() -> None:
    parser = runs.options("train_denoiser", __doc__)
    parser.add_argument("images", type=Path, help="a folder, a pattern or a file of clean 8-bit images")
    parser.add_argument("--key", help="which array, in a file that holds several")
    parser.add_argument("--device", default="cpu", help="the full run needs a GPU")
    arguments = runs.parse(parser)
    images, quick = ms.read_fields(arguments.images, arguments.key), arguments.quick
    stack = training_stack(images, HELD_OUT if quick else FIELDS, SHARES, arguments.seed, arguments.device)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        denoiser = ms.train_denoiser(
            stack,
            architecture=Architecture((16, 16)) if quick else SHIPPED,
            steps=10 if quick else STEPS,
            batch=2 if quick else BATCH,
            crop=CROP,
            rate=RATE,
            checkpoint=arguments.out / "checkpoint.safetensors",
            device=arguments.device,
            seed=arguments.seed,
            progress=True,
        )
    denoiser.module.half().float()  # Halves the file, at no measurable loss.
    denoiser.save(arguments.out / "denoiser.safetensors")
    print(f"final loss {denoiser.training.loss[-1]:.4f}, held out {denoiser.training.validation[-1]:.4f}")
    for sigma in 5, 15, 25, 50, 150:
        print(f"held-out photographs at σ = {sigma}: {psnr(denoiser, images[::HELD_OUT], sigma):.2f} dB")
    print(f"the weights are in {arguments.out / 'denoiser.safetensors'}")


if __name__ == "__main__":
    runs.run(main)
