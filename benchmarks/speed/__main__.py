import argparse

from benchmarks.studies import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.speed")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the large numbers of rows by this")
    parser.add_argument("--peer-cells", type=float, default=3e7, help="in everywhere, the most cells to time peers on")
    main("benchmarks.speed", parser)
