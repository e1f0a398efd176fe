"""Where attempts run. An executor only submits, polls, reads logs and stops, by an id that we choose."""
