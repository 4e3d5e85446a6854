"""What the coordinator and its members send each other, and the receipts for it."""
