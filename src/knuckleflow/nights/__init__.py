"""One night against another: what changed, whether that is more than noise, and whether it breaks a limit."""
