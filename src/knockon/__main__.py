"""`python -m knockon`, which is the `knockon` command."""

from knockon.cli.main import main

if __name__ == "__main__":
    main()
