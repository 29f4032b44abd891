"""Turn a pair of encoded names into a feature vector. No weights are applied here.

`extraction` loops over pairs of variants. For each, `alignment` matches the tokens in the struct that `pair_buffer`
defines, and `pair_features` fills one row from the token, role, frequency and string features. `definitions` lists the
columns. Everything is a kernel over flat arrays, and a row depends on no other pair.

    "Ardley Plastics Ltd", "Ardly Plastics" -> typo, inexact_first_token, one_legal_form, match_count 2, ...
"""
