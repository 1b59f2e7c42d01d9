"""The methods that Tripcast is compared with."""
