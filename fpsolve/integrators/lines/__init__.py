"""The method of lines, for equations that no generator states: with reactions, with reinjection, or open flows."""
