"""From lowered IR to something callable."""
