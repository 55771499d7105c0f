"""Run strategies on problems, and turn the verdicts into figures."""
