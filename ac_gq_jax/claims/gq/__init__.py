"""The claims of Wang, Zhou and Zou, "Finite-Time Error Bounds for Greedy-GQ"."""
