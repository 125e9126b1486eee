"""What turns used: prices, where a step's time went, and the terms of a report."""
