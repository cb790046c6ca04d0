import sys

from fpsolve.cli.main import main

sys.exit(main())
