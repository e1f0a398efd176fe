"""`python -m jointflow.recipes [RECIPE]`: train on JOINTFLOW_DATA, as an attempt does."""

from jointflow.recipes.trainer import main

raise SystemExit(main())
