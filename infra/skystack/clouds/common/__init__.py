"""What several clouds share. A cloud's own folder holds only what is particular to it."""
