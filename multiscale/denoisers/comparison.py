"""Denoisers side by side: the same images, the same noise, and one clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from multiscale.data.containers import held
from multiscale.data.levels import read_levels
from multiscale.denoisers.base import Denoiser
from multiscale.denoisers.front import denoise, resolve
from samplers.runtime.arrays import as_finite
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SSIM_WINDOW = 11


@dataclass(frozen=True)
class Comparison:
    """`psnr` in dB and `ssim`, each (denoiser, sigma, image), and each denoiser's `seconds` for a million values.

    It prints as a Markdown table. `examples` holds the first image, its copy at the middle noise level, and each
    estimate of that.
    """

    names: list[str]
    sigmas: NDArray
    peak: float
    psnr: NDArray
    ssim: NDArray
    seconds: NDArray
    examples: list[NDArray]

    @property
    def input_psnr(self) -> NDArray:
        """20·log₁₀(peak / σ) at each noise level."""
        return 20 * np.log10(self.peak / self.sigmas)

    @property
    def slopes(self) -> NDArray:
        """Each denoiser's least-squares slope of mean output PSNR against input PSNR: NaN from one noise level."""
        centred = self.input_psnr - self.input_psnr.mean()
        return self.psnr.mean(2) @ centred / (centred @ centred) if centred.any() else np.full(len(self.names), np.nan)

    def __str__(self) -> str:
        rows = [["denoiser", *(f"PSNR / SSIM, σ = {sigma:.3g}" for sigma in self.sigmas), "slope", "s / megapixel"]]
        for name, psnr, ssim, slope, seconds in zip(
            self.names, self.psnr.mean(2), self.ssim.mean(2), self.slopes, self.seconds, strict=True
        ):
            label = " ".join(name.split()).replace("|", r"\|")
            scores = [f"{p:.2f} / {s:.3f}" for p, s in zip(psnr, ssim, strict=True)]
            rows.append([label, *scores, "" if np.isnan(slope) else f"{slope:.2f}", f"{seconds:.3g}"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)

    __repr__ = __str__

    def plot(self) -> "Figure":
        """The examples, output against input PSNR with its slope, SSIM, and PSNR against time."""
        from multiscale.denoisers.plots import figure_of_examples, show_costs, show_curves

        middle = len(self.sigmas) // 2
        scored = [f"{name}\n{psnr:.2f} dB" for name, psnr in zip(self.names, self.psnr[:, middle, 0], strict=True)]
        figure, below = figure_of_examples(self.examples, ["clean", f"noisy, σ = {self.sigmas[middle]:.3g}", *scored])
        slopes = ["" if np.isnan(slope) else f", slope {slope:.2f}" for slope in self.slopes]
        labels = [name + slope for name, slope in zip(self.names, slopes, strict=True)]
        left, centre, right = below.subplots(1, 3)
        show_curves(left, self.input_psnr, self.psnr, "output PSNR (dB)", labels)
        show_curves(centre, self.input_psnr, self.ssim, "SSIM")
        show_costs(right, self.seconds, self.psnr[:, middle].mean(1), self.sigmas[middle])
        return figure


def compare_denoisers(
    denoisers: Mapping[str, str | Denoiser] | Sequence[str | Denoiser],
    clean: Any,
    sigmas: float | Sequence[float] | None = None,
    *,
    noisy: Any = None,
    peak: float | None = None,
    blind: bool = False,
    ndim: int = 2,
    channel_axis: int | None = None,
    seed: Seed = None,
    progress: bool | None = None,
) -> Comparison:
    """Add noise of each deviation in `sigmas` to `clean`, a stack or a list of fields of any sizes, and denoise it.

    Or give real `noisy` copies of the clean fields, whose noise each denoiser must then fit. The result's one sigma is
    their rms error.

    Added noise is not clipped. `peak` is the range in PSNR and SSIM: by default 255 for 8-bit images, and otherwise the
    range of the clean values. With `blind`, the noise is fitted and not told. Each denoiser first runs
    once untimed. SSIM uses the Gaussian window of Wang et al. (2004), and is NaN for fields smaller than that.
    """
    from skimage.metrics import structural_similarity

    listed = [denoisers] if isinstance(denoisers, str) or callable(denoisers) else denoisers
    named = listed.items() if isinstance(listed, Mapping) else [(_name(denoiser), denoiser) for denoiser in listed]
    names, methods = [str(name) for name, _ in named], [resolve(method) for _, method in named]
    if (sigmas is None) == (noisy is None):
        raise ValueError("give either sigmas, to add noise to the clean fields, or their noisy copies")
    first = held(clean[0] if isinstance(clean, list | tuple) and clean else clean)
    images = _each_field(clean, "the clean fields", ndim, channel_axis, first.container.unit)
    copies = None if noisy is None else _each_field(noisy, "the noisy fields", ndim, channel_axis, first.container.unit)
    told_levels = _rms_error(copies, images) if copies is not None else read_levels(sigmas, first.container)
    levels = np.atleast_1d(as_finite(told_levels, "sigmas"))
    if peak is None and images:
        bytewise = str(first.values.dtype).endswith("uint8")
        peak = 255 if bytewise else max(image.max() for image in images) - min(image.min() for image in images)
    if not (methods and peak and peak > 0 and (levels > 0).all()):
        raise ValueError("need a denoiser, clean fields that vary (or a positive peak), and positive sigmas")
    last, random = None if channel_axis is None else -1, Noise(seed).host
    scores = np.full((2, len(methods), len(levels), len(images)), np.nan)
    seconds = np.zeros(len(methods))
    examples = []
    with progress_bar(scores[0].size, "denoising", progress) as bar:
        for level, index in np.ndindex(scores.shape[2:]):
            image, told = images[index], None if blind or copies else levels[level]
            observed = copies[index] if copies else image + levels[level] * random.standard_normal(image.shape)
            shown = [image, observed]
            for row, method in enumerate(methods):
                for _ in range(1 if level or index else 2):
                    start = perf_counter()
                    estimate = denoise(observed, told, method, ndim=ndim, channel_axis=last)
                seconds[row] += perf_counter() - start
                with np.errstate(divide="ignore"):
                    scores[0, row, level, index] = -10 * np.log10(np.mean(((estimate - image) / peak) ** 2))
                if min(image.shape[:ndim]) >= _SSIM_WINDOW:
                    scores[1, row, level, index] = structural_similarity(
                        *(image / peak, estimate / peak),
                        data_range=1,
                        channel_axis=last,
                        gaussian_weights=True,
                        use_sample_covariance=False,
                    )
                shown.append(estimate)
                bar.update()
            if (level, index) == (len(levels) // 2, 0):
                examples = [field if last is None else field[..., 0] for field in shown]
    millions = len(levels) * sum(image.size for image in images) / 1e6
    return Comparison(names, levels, float(peak), scores[0], scores[1], seconds / millions, examples)


def _each_field(fields: Any, name: str, ndim: int, channel_axis: int | None, unit: str | None) -> list[NDArray]:
    """Of a stack, or a list of stacks, with any channels last."""
    parts = fields if isinstance(fields, list | tuple) else [fields]
    groups = [as_finite(held(part).in_memory().converted(unit, name).values, name) for part in parts]
    if channel_axis is not None:
        groups = [np.moveaxis(group, channel_axis, -1) for group in groups]
    axes = ndim + (channel_axis is not None)
    return [field for group in groups for field in group.reshape(-1, *group.shape[-axes:])]


def _rms_error(noisy: list[NDArray], clean: list[NDArray]) -> float:
    """The geometric mean over the fields, which gives their mean PSNR."""
    if (shapes := [field.shape for field in noisy]) != (wanted := [field.shape for field in clean]):
        raise ValueError(
            f"{len(noisy)} noisy fields {shapes[:3]} do not pair with {len(clean)} clean ones {wanted[:3]}"
        )
    errors = np.array([np.mean((y - x) ** 2) for y, x in zip(noisy, clean, strict=True)])
    if not (len(errors) and errors.all()):
        raise ValueError("each noisy field must differ from its clean one")
    return float(np.exp(np.log(errors).mean() / 2))


def _name(denoiser: str | Denoiser) -> str:
    return denoiser if isinstance(denoiser, str) else getattr(denoiser, "__name__", type(denoiser).__name__)
