"""Turn a sweep's trials into what a person reads: tables, sentences, figures, the HTML page and progress lines."""
