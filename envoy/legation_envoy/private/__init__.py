"""DP-SGD for records, over a model that has come as data. It runs in the worker, and needs PyTorch and Opacus."""
