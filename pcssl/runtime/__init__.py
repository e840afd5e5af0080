"""Seeds, devices, collectives, atomic files and caches."""
