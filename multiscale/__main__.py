"""`python -m multiscale`."""

from multiscale.command import main

if __name__ == "__main__":
    main()
