"""The director: registry, enrolment, rounds and their store."""
