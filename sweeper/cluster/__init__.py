"""Workers come from here: a private local Ray, an existing Ray cluster, or a Ray job."""
