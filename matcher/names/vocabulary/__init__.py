"""The statistics of a list's tokens: counts, learned synonyms, attributes and TF-IDF vectors.

The counts are sums over names, so partitions can add them. They are blended with those of a built-in background
corpus, so that a list of two names is weighted like a long one.

    "ardley enginering" -> the terms ardley and engineering, as a unit vector in which the rare ardley dominates
"""
