"""Taking files in, and giving tables out."""
