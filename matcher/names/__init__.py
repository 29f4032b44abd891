"""From a column of raw names to what blocking and scoring read.

`normalization` parses each raw name into variants of tokens. `vocabulary` counts the list's tokens, learns synonyms and
weights the tokens, and `word_roles` says which part of a name each one is. `encoder` runs those stages in order.
`features` compares two encoded names.

    "Friends of Ardley Hosp. Ltd" -> friends (other body) of ardley (distinctive) hospital (type); legal form ltd
"""
