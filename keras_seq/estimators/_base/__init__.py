"""What all estimators share. Nothing here knows the kind of data."""
