"""What a MetaGraph says around its graph: signatures, collections, the saver and the object graph."""
