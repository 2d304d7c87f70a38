"""A sparse matrix split by rows over several servers. Only `actors` knows Ray."""
