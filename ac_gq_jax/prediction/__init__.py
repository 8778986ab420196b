"""Error curves without sampling."""
