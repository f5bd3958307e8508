"""The model writes hints, called skills, and a frozen executor model attempts tasks with them."""
