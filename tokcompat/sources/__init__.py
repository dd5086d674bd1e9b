"""Names and bytes. A folder, a git tree and a Hub revision all become a `Source`."""
