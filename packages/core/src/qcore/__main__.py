"""`python -m qcore`."""

import sys

from qcore._cli import main

sys.exit(main())
