"""Plans and advice for workers that another engine runs."""
