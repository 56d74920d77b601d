"""Reading pictures and videos, and writing files so that nothing is lost."""
