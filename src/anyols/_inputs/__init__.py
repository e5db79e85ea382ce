"""Read what users pass: check it, name what is wrong with it, and lay it out for the layers below."""
