"""The standard datasets of single objects, in the layouts in which they are downloaded."""
