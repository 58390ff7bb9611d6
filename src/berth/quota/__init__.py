"""The tree of quota queues, its accounting and order, and who may take room back from whom."""
