"""The model writes hints, and a frozen executor plays with them."""
