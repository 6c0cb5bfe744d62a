"""The quantized model: lowered graphs, and behind them the module tree."""
