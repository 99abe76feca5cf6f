import sys

from pixvox._cli import main

sys.exit(main())
