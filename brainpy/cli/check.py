"""`brainpy check`: validate a config's commands, networks and data, and run nothing."""

import argparse
from collections.abc import Sequence
from contextlib import chdir

from brainpy import log
from brainpy.config import resolved_config
from brainpy.config.arguments import names_program
from brainpy.runner.plan import Plan


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="brainpy check",
        description="Validate every command, network and data file without training, report all errors at once, "
        "and show each layer's shape and parameter count.",
    )
    parser.add_argument("arguments", nargs="+", metavar="ARGUMENT", help="configFile=FILE and overrides, as for a run")
    parser.add_argument(
        "--print-config", action="store_true", help="print the config with variables and defaults filled in instead"
    )
    if names_program(argv):  # Its options are the run's, so they are not parsed here.
        parsed = parser.parse_args([*(each for each in argv if each == "--print-config"), "-"])
        parsed.arguments = [each for each in argv if each != "--print-config"]
    else:
        parsed = parser.parse_intermixed_args(argv)
    with chdir("."):
        plan = Plan(parsed.arguments, thorough=True)
        plan.validate()
    plan.log_warnings()
    commands, shown = plan.commands, set()
    if parsed.print_config and commands:
        print(resolved_config(*{command.block.name: command.block for command in commands}.values()), end="")
    for command in commands:
        if command.waits_for and not plan.diagnostics.errors:
            log.info(f"{command}: the rest is checked once '{command.waits_for}' has been written.")
        elif command.network and not (command.waits_for or parsed.print_config):
            from brainpy.visualize.summary import summary

            table = summary(command.network)
            print(command, "The same network as above." if table in shown else table, sep="\n", end="\n\n", flush=True)
            shown.add(table)
    plan.diagnostics.raise_any()
    log.info(f"No errors in {len(commands)} command{'s' * (len(commands) != 1)}.")
