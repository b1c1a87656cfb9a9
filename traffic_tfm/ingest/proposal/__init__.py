"""Proposes the settings that `init` writes, from the files' names and values. What they leave open is asked."""
