"""`matcher app`: the whole job in a browser, on loopback.

The page is the report of `matcher.report`. Its setup form sends `Choices`, which `choices` turns into the arguments of
a `dedupe` or `link` command. `session` runs that command's scoring once, and applies each decision and threshold to
the scores. So the command that the page shows gives the same result. `server` has the HTTP routes.

All state is in one directory: the uploaded files, the last choices, and a decisions file for each set of inputs.
"""
