"""`qcore.report`: what really runs in int8, what that costs, and why the rest does not."""
