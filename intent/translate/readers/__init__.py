"""From a scanned text to a draft."""
