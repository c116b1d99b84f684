"""Statistics on arrays: metrics under weights, the cluster bootstrap, and tests."""
