"""Flags in, exit status out. Nothing heavy is imported until a command runs."""

import argparse
import dataclasses
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from rul_jax.errors import InputError
from rul_jax.settings import Columns, Protocol, Settings

# Spelt out, since importing the losses takes a second. A test holds this to their signatures.
LOSSES_HELP = """\
losses, and the constants that --grid can name, with their defaults for C-MAPSS:
  mse
  nasa                     early_scale=13 late_scale=10 linear_beyond=50
  nasa_clipped             early_scale=13 late_scale=10 clip_error=50
  asymmetric_mse           alpha_early=1 alpha_late=1.3
  hybrid                   late_penalty=1
  weighted_asymmetric_mse  max_rul=125 w_min=1 w_max=2 alpha_early=1 alpha_late=1.3
  blend                    weight=0.5 early_scale=13 late_scale=10 linear_beyond=50
  pinball                  quantile=0.4
  linex                    late_scale=10
  asymmetric_huber         delta=10 alpha_early=1 alpha_late=1.3
with any loss:             cap learning_rate weight_decay
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _add_fields(parser: Any, kind: type) -> None:
    """A flag for each field of a class of options."""
    for field in dataclasses.fields(kind):
        if not field.metadata:
            continue
        flag = dict(field.metadata)
        if field.default is False:
            flag["action"] = "store_true"
        elif field.default is True:
            flag["action"] = argparse.BooleanOptionalAction
            flag["help"] += " (default: yes)"
        elif isinstance(field.default, str | int | float):
            flag["help"] += f" (default: {field.default})"
        if "type" in flag:
            flag.setdefault("metavar", "N")
        parser.add_argument(f"--{field.name.replace('_', '-')}", **flag)


def _add_custom_code(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your own code, if the run used any, as MODULE:NAME")
    group.add_argument("--optimizer", metavar="NAME")
    for name in ("model", "features", "loss", "method"):
        group.add_argument(f"--{name}", metavar="NAME", action="append", help="repeatable")


def _sweep(parser: argparse.ArgumentParser) -> None:
    """Train a grid of models and show the frontier."""
    add = parser.add_argument
    add("data", nargs="?", metavar="DATA", help="FD001 to FD004, a table, or nothing to simulate")
    add("--out", metavar="DIR", help="run folder; an unfinished run resumes")
    add("--config", metavar="FILE.toml", help="read options from a file; flags override it")
    add("--test", metavar="DATA", help="test units: another subset, or a table with a RUL column")
    add(
        "--extend",
        action="store_true",
        help="add --seeds, a --grid or a --loss to the run in --out",
    )
    _add_fields(parser, Settings)
    _add_fields(parser.add_argument_group("switches, which override the --protocol"), Protocol)
    _add_fields(parser.add_argument_group("tables"), Columns)
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, LOSSES_HELP


def _inspect(parser: argparse.ArgumentParser) -> None:
    """Show how a table would be read, without training."""
    parser.add_argument("table", metavar="TABLE", help="a file, a folder or an archive")
    _add_fields(parser, Columns)


def _score(parser: argparse.ArgumentParser) -> None:
    """Score predictions that were made elsewhere."""
    add = parser.add_argument
    add("table", metavar="FILE")
    add("--target", metavar="COLUMN", help="column of true RUL")
    add("--prediction", action="append", metavar="COLUMN", help="default: all other numbers")
    add("--unit", metavar="COLUMN", help="column that tells units apart")
    add("--cap", type=float, metavar="N", help="cap the targets (default: use them as given)")
    add("--early-scale", type=float, metavar="N", help="early scale of the score (default: 13)")
    add("--late-scale", type=float, metavar="N", help="late scale of the score (default: 10)")
    add("--json", dest="as_json", action="store_true", help="print JSON")


def _sensitivity(parser: argparse.ArgumentParser) -> None:
    """Show how results and rankings move with constants."""
    add = parser.add_argument
    add("folder", metavar="DIR")
    add("--pick", help="whose training to differentiate: score (default), rmse, knee or a row")
    add("--data", metavar="DATA", help="the run's data, if it has moved")
    _add_custom_code(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    """Rank today's fleet with a finished run."""
    add = parser.add_argument
    add("folder", metavar="DIR")
    add("table", metavar="TABLE", help="each unit's whole history so far")
    add("--out", required=True, metavar="FILE", help="CSV to write")
    add("--pick", help="one of the run's picks or baselines, or a row (default: the best)")
    add("--level", type=float, metavar="N", help="coverage of the lower bound (default: 0.9)")
    add("--failure-cost", type=float, metavar="N", help="with the next flag, choose a policy")
    add("--replacement-cost", type=float, metavar="N", help="cost of a planned replacement")
    add("--lead-time", type=float, metavar="N", help="from order to replacement (default: 0)")
    _add_fields(parser.add_argument_group("tables, where this one differs from the run's"), Columns)
    _add_custom_code(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    """Print a run's answer again, and rebuild its page."""
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR")
    add("--format", dest="suffix", choices=("svg", "pdf", "png"), help="of the figures")
    add("--out", metavar="FILE", help="with several runs, as for compare")


def _compare(parser: argparse.ArgumentParser) -> None:
    """Compare runs, and predictions that were made elsewhere."""
    add = parser.add_argument
    add("runs", nargs="+", metavar="[NAME=]PATH", help="a run folder, or a table of predictions")
    add(
        "--against",
        metavar="NAME",
        help="a model (default: the first), shift, affine or MSE",
    )
    add("--pick", choices=("score", "rmse", "mae"), help="what chooses a point (default: score)")
    add("--format", dest="suffix", choices=("svg", "pdf", "png"), help="of the figures")
    add("--out", metavar="FILE.html", help="the page (default: comparison.html)")


def build_parser() -> argparse.ArgumentParser:
    """The command line. A flag that is not given is absent, so the library's default holds."""
    parser = _Parser(prog="rul-jax", description="Map the frontier between RMSE and NASA's score.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add_flags in (_sweep, _inspect, _score, _sensitivity, _predict, _report, _compare):
        name, text = add_flags.__name__.lstrip("_"), add_flags.__doc__
        add_flags(
            commands.add_parser(
                name, help=text, description=text, argument_default=argparse.SUPPRESS
            )
        )
    return parser


def _run(command: str, **options: Any) -> None:
    if command == "inspect":  # which needs no JAX, and so starts in a fraction of the time
        from rul_jax.tables import inspect

        print(inspect(**options))
        return
    from rul_jax import commands
    from rul_jax.compilations import keep_compilations

    keep_compilations()
    getattr(commands, command)(**options)


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command."""
    try:
        _run(**vars(build_parser().parse_args(argv)))
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os._exit(1)
    except (InputError, OSError) as error:
        print(f"rul-jax: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
        if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
            os._exit(2)  # an orderly exit would wait for the other hosts, which wait for this one
        sys.exit(2)


def console() -> None:
    """`main` as a whole process."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupted)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a column's letters
    gc.set_threshold(1_000_000)  # imports and tracing make many objects, and little garbage
    main()
    gc.freeze()  # so that leaving does not sweep them all once more


def _interrupted(*_: object) -> NoReturn:
    """Leave at once, since finished chunks are on disk. An exception could get lost within JAX."""
    os.write(2, b"\nrul-jax: interrupted; the same command resumes a sweep\n")
    os._exit(130)
