"""Makes `python -m coevo.run` do the same as `coevo run`."""

import sys

from coevo.commands.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
