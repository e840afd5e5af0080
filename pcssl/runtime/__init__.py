"""Seeds, devices, launchers, collectives, signals, atomic files and caches."""
