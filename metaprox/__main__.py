"""`python -m metaprox` is the `metaprox` command."""

import sys

from metaprox.cli.main import main

sys.exit(main())
