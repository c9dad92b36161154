"""The processes that decode batches, and the writer's side of them."""
