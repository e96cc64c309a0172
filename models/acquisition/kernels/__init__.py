"""The compiled part of UFODT, which works on a model's block of bytes."""
