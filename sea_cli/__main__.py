from sea_cli.main import main

raise SystemExit(main())
