"""Questions about the sites' tables. All but `service` are programs: no I/O and no clock."""
