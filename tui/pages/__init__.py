"""What a page or a pane says, as functions of the server's answers."""
