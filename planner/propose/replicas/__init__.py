"""Plans that change how many workers each role has."""
