"""Makes `python -m coevo` do the same as the `coevo` command."""

from coevo.commands.main import main

if __name__ == "__main__":
    main()
