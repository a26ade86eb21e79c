"""Gradients without autograd's overhead: the operations of one call are recorded, and then replayed in place."""
