"""Adding fedtally to a Flower app that has its own training function and its own strategy."""
