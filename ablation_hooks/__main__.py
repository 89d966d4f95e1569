from ablation_hooks.cli.main import main

raise SystemExit(main())
