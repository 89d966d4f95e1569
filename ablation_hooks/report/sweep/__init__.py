"""A sweep's analysis as a document. Each question has a file, with its `findings` and its `section`.

`contents` puts them in order, and `numbers` is report.json.
"""
