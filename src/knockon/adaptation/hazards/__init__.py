"""What programs and tools do, and whether a snapshot can take it back."""
