"""The command line, for `accelerate launch ablate.py [options]`. With no subcommand it means `ablate run`."""

from ablation_hooks.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
