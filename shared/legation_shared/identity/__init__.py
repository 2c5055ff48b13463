"""Who is who: certificates, homes and enrolment."""
