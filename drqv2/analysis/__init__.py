"""Reports over run folders: curves, statistics, and the comparison with the published results."""
