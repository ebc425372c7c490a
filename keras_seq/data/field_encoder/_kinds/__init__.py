"""What `kinds` adds: guessing and counting them, and the fields of lists and dates."""
