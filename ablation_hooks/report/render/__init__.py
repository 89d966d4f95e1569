"""One file for each medium. Every string in a document is plain text, and each medium escapes it in its own way."""
