"""The agent under a Lightning Trainer."""
