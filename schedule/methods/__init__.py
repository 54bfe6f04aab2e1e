"""The methods of `Schedule`, one mixin for each family of primitives."""
