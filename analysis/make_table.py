"""python analysis/make_table.py [SWEEP_NAME]: the same as `shiftsweep table`."""

import sys

from shiftsweep.analysis.commands import add_table_options, main

if __name__ == "__main__":
    sys.exit(main(add_table_options))
