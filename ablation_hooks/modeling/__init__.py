"""Loading a model, from a name or an object, and finding its layers and heads."""
