"""The entry points. Each reads its arguments, and hands its work to the one pipeline."""
