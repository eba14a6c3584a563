from sdkiln.cli.main import main

raise SystemExit(main())
