"""Features become log-odds, and log-odds become fixed-point scores."""
