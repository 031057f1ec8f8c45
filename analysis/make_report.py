"""python analysis/make_report.py [SWEEP_NAME]: the same as `shiftsweep report`."""

import sys

from shiftsweep.analysis.commands import add_report_options, main

if __name__ == "__main__":
    sys.exit(main(add_report_options))
