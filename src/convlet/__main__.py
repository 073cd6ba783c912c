"""`python -m convlet` is the `convlet` command."""

import sys

from convlet.cli import main

sys.exit(main())
