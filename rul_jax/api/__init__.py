"""The easy calls. Each opens what it is given, and is then a short composition of public parts."""
