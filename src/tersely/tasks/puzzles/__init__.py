"""Planning tasks: their rules, their solvers, and traces of search."""
