"""The scheduling steps, as functions of a state. Each checks, builds, then calls `replace`."""
