import argparse

from benchmarks.studies import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.calibration")
    parser.add_argument("--runs", type=int, default=1000, help="simulated data sets or seeds per case")
    parser.add_argument("--workers", type=int, default=None, help="processes; one per core by default")
    main("benchmarks.calibration", parser)
