"""The ring, its layout, the open episode and sampling."""
