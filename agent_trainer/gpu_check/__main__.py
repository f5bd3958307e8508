"""`python -m agent_trainer.gpu_check`, which needs fewer packages than the whole command does."""

import argparse
import sys

from agent_trainer.environment_variables import set_library_defaults

if __name__ == "__main__":
    set_library_defaults()
    from agent_trainer.gpu_check import command

    parser = argparse.ArgumentParser("python -m agent_trainer.gpu_check")
    command.add_arguments(parser)
    sys.exit(command.run(parser.parse_args()))
