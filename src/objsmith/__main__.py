"""`python -m objsmith` is the `objsmith` command."""

from objsmith.cli.main import main

raise SystemExit(main())
