"""How each kind of model is trained and scored."""
