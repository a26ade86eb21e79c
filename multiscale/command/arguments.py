"""The arguments of the `multiscale` command. Nothing slow is imported here."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

_FORMATS = ".fits, .nc, .h5, .tif or .npy"
_EXAMPLES = {
    "fit": [
        "multiscale fit maps.fits -o model.safetensors",
        "multiscale fit flow.nc --key vorticity --terms neural -o model.safetensors",
    ],
    "sample": [
        "multiscale sample model.safetensors -n 16 -o mocks.fits",
        "multiscale sample model.safetensors -n 1000 --like survey.fits --seed 1 -o mocks.h5",
    ],
    "denoise": [
        "multiscale denoise image.tif -o clean.tif",
        "multiscale denoise map.fits --sigma '20 mK' --method neural -o clean.fits",
    ],
    "inpaint": [
        "multiscale inpaint model.safetensors holed.fits -o filled.fits",
        "multiscale inpaint model.safetensors map.fits --mask stars.fits -n 32 -o draws.fits",
    ],
    "compare": ["multiscale compare mocks.fits maps.fits -o report.png"],
    "info": ["multiscale info model.safetensors", "multiscale info flow.nc"],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"multiscale: error: {message} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    """It sets `action` to the name of a function in `actions`."""
    firsts = [examples[0] for examples in _EXAMPLES.values()]
    main = _Parser("multiscale", description="Fit a model to fields, draw new ones, or denoise them.", **_with(firsts))
    main.add_argument("--version", action="version", version=version("multiscale-gibbs"))
    actions = main.add_subparsers(dest="action", required=True, metavar="ACTION")
    for add in (_fit, _sample, _denoise, _inpaint, _compare, _info):
        name = add.__name__.lstrip("_")
        add(actions.add_parser(name, help=add.__doc__, description=add.__doc__, **_with(_EXAMPLES[name])))
    return main


def _with(examples: list[str]) -> dict[str, Any]:
    return {"epilog": "\n  ".join(["examples:", *examples]), "formatter_class": argparse.RawDescriptionHelpFormatter}


def _fit(action: argparse.ArgumentParser) -> None:
    """Fit a model to the fields in some files."""
    action.add_argument("files", nargs="+", help="a file, several, a folder or a pattern")
    _writing(action, "the model, as .safetensors")
    _reading(action)
    _axes(action)
    terms = "auto", "local", "learned", "neural", "scattering"
    action.add_argument(
        "--terms", choices=terms, default="auto", help="by default, the first engine that passes a check"
    )
    kinds = "real", "positive", "censored", "counts", "labels"
    action.add_argument("--values", choices=kinds, help="the kind of value; by default, found out")
    action.add_argument("--wavelet", help="any orthogonal one of PyWavelets; by default, chosen for the data")
    action.add_argument(
        "--method", choices=("mle", "score"), default="mle", help="score is quick, for reading couplings"
    )
    action.add_argument("--periodic", action=argparse.BooleanOptionalAction, help="by default, judged from the edges")
    action.add_argument("--steps", type=_positive, help="of a network's training; by default, held-out pixels decide")
    action.add_argument("--checkpoint", type=Path, help="a file from which an interrupted fit resumes")
    _running(action)


def _sample(action: argparse.ArgumentParser) -> None:
    """Draw fields from a model, with the header and coordinates of its data."""
    action.add_argument("model", type=Path)
    action.add_argument("-n", "--count", type=_positive, default=1, help="how many (default: 1)")
    _writing(action, f"the stack of fields, as {_FORMATS}")
    grid = action.add_mutually_exclusive_group()
    grid.add_argument("--like", metavar="FILE", help="take the shape, header and mask of this file instead")
    grid.add_argument("--shape", type=_positive, nargs="+", metavar="SIDE", help="other sides, with no coordinates")
    _reading(action)
    action.add_argument("--parameters", type=float, nargs="+", metavar="VALUE", help="if the model was fitted with any")
    _running(action)


def _denoise(action: argparse.ArgumentParser) -> None:
    """Remove the noise from the fields in some files."""
    action.add_argument("files", nargs="+", help="a file, several, a folder or a pattern")
    _writing(action, f"the estimate, as {_FORMATS}")
    _reading(action)
    _axes(action)
    sigma = "the deviation of white noise: a number, with or without a unit, or a file; by default the noise is fitted"
    action.add_argument("--sigma", help=sigma)
    action.add_argument("--sigma-key", metavar="KEY", help="which array, if that file holds several")
    action.add_argument("--method", default="wavelet", help="wavelet (the default), neural, or the file of a network")


def _inpaint(action: argparse.ArgumentParser) -> None:
    """Draw the missing pixels of a field, given all the others."""
    action.add_argument("model", type=Path)
    action.add_argument("file", help="the field, or a stack of them")
    action.add_argument("--mask", metavar="FILE", help="1 at pixels to draw, besides those that the field lacks")
    action.add_argument("--mask-key", metavar="KEY", help="which array, if that file holds several")
    action.add_argument(
        "-n", "--count", type=_positive, help="draws, along a new first axis; by default, one with none"
    )
    _writing(action, f"the draws, as {_FORMATS}")
    _reading(action)
    _running(action)


def _compare(action: argparse.ArgumentParser) -> None:
    """Check synthetic fields against real ones."""
    action.add_argument("synthetic", help="a file, a folder or a pattern")
    action.add_argument("real", help="the same; --key and --missing are for this one")
    action.add_argument("-o", "--output", type=Path, metavar="FILE", help="also draw the report, as .png, .pdf or .svg")
    action.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    _reading(action)
    _axes(action)


def _info(action: argparse.ArgumentParser) -> None:
    """Describe a model, or the arrays in a file."""
    action.add_argument("file", type=Path)


def _writing(action: argparse.ArgumentParser, what: str) -> None:
    action.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help=what)
    action.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    action.add_argument("--progress", action=argparse.BooleanOptionalAction, help="by default, shown in a terminal")


def _reading(action: argparse.ArgumentParser) -> None:
    action.add_argument("--key", help="which array, in a file that holds several")
    action.add_argument(
        "--missing", type=float, metavar="VALUE", help="stands for no data, though the file does not say"
    )


def _axes(action: argparse.ArgumentParser) -> None:
    action.add_argument("--ndim", type=int, choices=(1, 2, 3), help="axes of space; by default 2, or 1 if there is one")
    action.add_argument("--channel-axis", type=int, metavar="AXIS", help="by default none, or that of a file's colours")


def _running(action: argparse.ArgumentParser) -> None:
    action.add_argument("--seed", type=_natural, help="by default a new one, which is recorded")
    action.add_argument("--device", default="cpu", help="cpu (the default), or a GPU such as cuda")


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"need a whole number, not {text!r}")
    return int(text)


def _positive(text: str) -> int:
    if not (number := _natural(text)):
        raise argparse.ArgumentTypeError("need 1 or more")
    return number
