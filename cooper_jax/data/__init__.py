"""Users' files to records, the order in which they are served, and generated problems."""
