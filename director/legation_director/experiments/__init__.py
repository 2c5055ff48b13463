"""Programs that ask sites and combine their answers, the driver that runs them, and their store."""
