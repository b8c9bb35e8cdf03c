"""A finished sweep: how settings become values, the typed `Run`, its model and its folder."""
