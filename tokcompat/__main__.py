import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first on the path, where a yaml.py of the checked repository would be run.
    if sys.path and sys.path[0] == os.getcwd():
        del sys.path[0]

    from tokcompat.cli import main

    sys.exit(main())
