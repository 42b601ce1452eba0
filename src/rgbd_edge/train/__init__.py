"""Training: `fit`, `sweep` and `fit_gates`, with the loop and the augmentation behind them."""
