"""Stream the user's batches through the float model and note the range of each tensor."""
