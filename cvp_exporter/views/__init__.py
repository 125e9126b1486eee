"""What is shown of sessions and turns. The gauges, the API, the page and the terminal all read these."""
