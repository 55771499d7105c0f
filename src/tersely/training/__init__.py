"""Recipes and the stages that they run. `recipe`, `problems` and `values` import without torch."""
