"""Maps key columns to integer group ids, and group ids back to keys.

normalize, dictionary, nested                 any Arrow type to a flat column
key_encoding, string_encoding, row_encoding   flat columns to int64 words
perfect_hash, key_statistics                  ids by arithmetic, for keys that fill a narrow range
hash_table, parallel_hashing                  ids by hashing, for all other keys
strategy                                      the choice between the two
group_ids                                     all of these steps in one function
"""
