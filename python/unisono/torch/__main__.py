"""python -m unisono.torch build"""

import argparse
import sys

from unisono.torch._build import BuildError, library_path


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m unisono.torch",
        description="Compiles the torch.distributed backend ahead of time, and prints its path.",
        epilog="CXX names the compiler, and TORCH_EXTENSIONS_DIR the cache.",
    )
    parser.add_argument("command", choices=["build"])
    parser.parse_args()
    try:
        print(library_path())
    except BuildError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
