description: Sentences from the docstrings of the running Python's standard library, labelled by module; no download
credit: Python Software Foundation, PSF licence
tasks: [labels, missing_word]
