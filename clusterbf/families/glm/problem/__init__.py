"""From a design with yes/no outcomes or counts to its likelihood."""
