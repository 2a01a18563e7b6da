"""What the commands, the HTTP API and live calls share: the store, with the scorers that follow from it."""
