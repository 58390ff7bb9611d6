"""The tree of quota queues, its accounting, and the laws of taking back."""
