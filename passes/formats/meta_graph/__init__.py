"""A MetaGraph's metadata: signatures, collections, the saver and the object graph."""
