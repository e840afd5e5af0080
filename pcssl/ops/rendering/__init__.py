"""Pictures of clouds, and what a camera sees of them."""
