"""What is wrong with a set of photos: duplicates, outliers and wrong labels."""
