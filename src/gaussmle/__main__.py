"""The command line: `python -m gaussmle compile`."""

from argparse import ArgumentParser

lazy from gaussmle.precompile import compile_all


def main() -> None:
    parser = ArgumentParser(prog="python -m gaussmle")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("compile", help="compile and cache all machine code, so that no later call has to")
    parser.parse_args()
    compile_all()


if __name__ == "__main__":
    main()
