from ftn_platform.cli import main

raise SystemExit(main())
