"""Scales and rungs as header entries and named arrays, for model files and for checkpoints."""

from dataclasses import asdict
from typing import Any

import torch
from numpy.typing import NDArray

from estimators.feedback import Tether
from multiscale.denoisers.diffusion import DiffusionDenoiser
from multiscale.denoisers.networks import Architecture, load_weights
from multiscale.energies.local import LocalTerms, Potential
from multiscale.energies.scattering import ScatteringTerms, Term
from multiscale.models.neural_scale import LinearPart, NeuralScale, labels
from multiscale.models.rung import Rung
from multiscale.models.scale import Scale
from multiscale.wavelets import Filters

Arrays = dict[str, NDArray]

_SCALE_SETTINGS = "grid", "support", "converged", "steps"
_SCALE_TENSORS = "theta", "covariance", "occupancy"
_RUNG_SETTINGS = "steps", "gap", "smallest", "top"
_RUNG_TENSORS = "units", "target", "spread", "theta", "metric"


def _put(arrays: Arrays, prefix: str, names: Any, tensors: Any) -> None:
    arrays |= {f"{prefix}.{name}": tensor.numpy(force=True) for name, tensor in zip(names, tensors, strict=True)}


def _get(arrays: Arrays, prefix: str, names: Any, device: torch.device | None = None) -> list[torch.Tensor]:
    return [torch.tensor(arrays[f"{prefix}.{name}"], device=device) for name in names]


def pack_scale(scale: Scale | NeuralScale, arrays: Arrays) -> dict:
    """The scale's entry. Its arrays are added to `arrays`."""
    if isinstance(scale, NeuralScale):
        _put(arrays, f"scale{scale.level}", LinearPart._fields, scale.linear)
        _put(arrays, "network", *zip(*scale.network.state_dict().items(), strict=True))
        return {"architecture": asdict(scale.network.network.architecture), "steps": scale.steps}
    _put(arrays, f"scale{scale.level}", _SCALE_TENSORS, (scale.theta, scale.covariance, torch.cat(scale.occupancies)))
    return {"terms": asdict(scale.terms), **{name: getattr(scale, name) for name in _SCALE_SETTINGS}}


def unpack_scale(level: int, filters: Filters, entry: dict, arrays: Arrays) -> Scale:
    """A local scale."""
    described = entry["terms"]
    potentials = tuple(Potential(p["response"], tuple(p["knots"])) for p in described["potentials"])
    terms = LocalTerms(described["ndim"], tuple(map(tuple, described["offsets"])), potentials)
    theta, covariance, occupancy = _get(arrays, f"scale{level}", _SCALE_TENSORS)
    occupancies = list(occupancy.split([len(potential.knots) + 1 for potential in potentials]))
    grid, support, converged, steps = (entry[name] for name in _SCALE_SETTINGS)
    return Scale(level, terms, filters, theta, covariance, occupancies, tuple(grid), tuple(support), converged, steps)


def unpack_neural_scales(
    ndim: int, filters: Filters, periodic: bool, device: torch.device, entries: list[dict], arrays: Arrays
) -> list[NeuralScale]:
    """All the scales of a neural cascade, which share their network."""
    shape = Architecture(**entries[0]["architecture"]), ndim, 2**ndim - 1, 2**ndim, labels(len(entries), 0, ndim)[1]
    weights = {name.removeprefix("network."): array for name, array in arrays.items() if name.startswith("network.")}
    network = load_weights(lambda: DiffusionDenoiser(*shape), weights, device)
    return [
        NeuralScale(
            level,
            filters,
            LinearPart(*_get(arrays, f"scale{level}", LinearPart._fields, device)),
            network,
            periodic,
            entry["steps"],
        )
        for level, entry in enumerate(entries)
    ]


def pack_rung(level: int, rung: Rung, arrays: Arrays) -> dict:
    """The rung's entry. Its arrays are added to `arrays`."""
    _put(arrays, f"rung{level}", _RUNG_TENSORS, (rung.terms.units, rung.target, rung.spread, *rung.tether))
    arrays[f"rung{level}.spectrum"] = rung.spectrum
    settings = {name: getattr(rung, name) for name in _RUNG_SETTINGS}
    return {"oriented": rung.terms.oriented, "custom": len(rung.terms.custom), **settings}


def unpack_rung(
    level: int, ndim: int, custom: tuple[Term, ...], device: torch.device, entry: dict, arrays: Arrays
) -> Rung:
    """The inverse of `pack_rung`, given the caller's own terms."""
    units, target, spread, *tether = _get(arrays, f"rung{level}", _RUNG_TENSORS, device)
    terms, settings = ScatteringTerms(ndim, units, entry["oriented"], custom), (entry[name] for name in _RUNG_SETTINGS)
    return Rung(terms, arrays[f"rung{level}.spectrum"], target, spread, Tether(*tether), *settings)
