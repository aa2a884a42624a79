from undula.cli import main

raise SystemExit(main())
