"""Train, use and study a Hidden Waves autoencoder."""

import argparse

from undula.cli.waves import encode, evaluate, inspect, train

ACTIONS = {"train": train, "encode": encode, "eval": evaluate, "inspect": inspect}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, module in ACTIONS.items():
        action = actions.add_parser(name, help=module.__doc__, description=module.__doc__)
        action.set_defaults(action=module.run)
        module.configure(action)


def run(args: argparse.Namespace) -> int:
    return args.action(args)
