"""Single convolutions and linears on one thread, against FBGEMM and oneDNN in torch."""
