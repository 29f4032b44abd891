"""The exact cosine similarity join, as a public function."""

from matcher.blocking import cosine_pairs as cosine_join
from matcher.errors import check_keywords

cosine_pairs = check_keywords(cosine_join.cosine_pairs)
